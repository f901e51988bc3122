"""Write outputs whole or not at all: in a hidden folder beside the destination, then renamed into place."""

import contextlib
import glob
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from filelock import FileLock

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.sources import FilePath, display_name


def refuse_overwriting(inputs: Iterable[FilePath | None], outputs: Iterable[FilePath | None]) -> None:
    """Raise UserError if an existing output is an input, holds one, or lies in a folder that is read."""
    read = {path: Path("/dev/stdin" if path == "-" else path).resolve() for path in inputs if path}
    for target in (Path(it).resolve() for it in outputs if it and (os.path.isfile(it) or os.path.isdir(it))):
        for path, source in (it for it in read.items() if os.path.exists(it[1])):
            if source.samefile(target) or target in source.parents or source in target.parents:
                raise UserError(f"writing {target} would overwrite an input, {display_name(path)}")


@contextlib.contextmanager
def atomic_file(path: FilePath, encoding: str = "utf-8") -> Iterator[TextIO]:
    """A text file that replaces `path` if the block succeeds. A pipe or a device is written to directly."""
    if os.path.isdir(path) or os.fspath(path).endswith(os.sep):
        raise UserError(f"cannot write {path}: it is a folder")
    with _staged(path) as new, open(new, "a", encoding=encoding, newline="") as file:
        yield file


@contextlib.contextmanager
def atomic_directory(path: FilePath) -> Iterator[Path]:
    """An empty folder that replaces `path` if the block succeeds."""
    if os.path.isfile(path) or os.path.ismount(path) or Path.cwd().is_relative_to(Path(path).resolve()):
        raise UserError(f"cannot replace {path}: it is a file, the current folder or a mount point")
    with _staged(path) as new:
        new.mkdir()
        yield new


def recover(path: FilePath) -> None:
    """Remove what killed runs left beside `path`, and restore a folder that one had moved aside."""
    target = Path(path).resolve()
    for work in target.parent.glob(f".{glob.escape(target.name[:60])}.partial-*"):
        with contextlib.suppress(OSError), FileLock(work / "lock", timeout=0):  # a live run holds its lock
            if (work / "old").exists() and not target.exists():
                os.rename(work / "old", target)
            shutil.rmtree(work)


@contextlib.contextmanager
def _staged(path: FilePath) -> Iterator[Path]:
    target, inherited = Path(path).resolve(), os.path.abspath(path).startswith(("/dev/std", "/dev/fd/"))
    try:
        if inherited or (target.exists() and not target.is_file() and not target.is_dir()):
            yield Path(path)
            return
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError("it is read-only")
        with contextlib.suppress(FileExistsError):  # the next line then says "Not a directory"
            target.parent.mkdir(parents=True)
        work = Path(tempfile.mkdtemp(prefix=f".{target.name[:60]}.partial-", dir=target.parent))
        with FileLock(work / "lock"):
            yield (new := work / "new")
            for written in filter(Path.is_file, [new, *work.glob("new/*")] if os.name == "posix" else []):
                with open(written, "rb") as file:
                    os.fsync(file)  # a full disk may only show now
            with contextlib.suppress(OSError):
                shutil.copymode(target, new)
            if target.is_dir():
                os.rename(target, work / "old")
            os.replace(new, target)
    except OSError as error:
        message = f"cannot write {path}: {error.strerror or error}"
        raise error if isinstance(error, BrokenPipeError) else UserError(message) from None
    finally:
        recover(target)
