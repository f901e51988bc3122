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
    existing = {path: source for path, source in read.items() if os.path.exists(source)}
    for output in filter(None, outputs):
        if not (os.path.isfile(output) or os.path.isdir(output)):
            continue
        target = Path(output).resolve()
        for path, source in existing.items():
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
    target = Path(path).resolve()
    is_inherited = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/"))
    try:
        is_pipe_or_device = target.exists() and not target.is_file() and not target.is_dir()
        if is_inherited or is_pipe_or_device:
            yield Path(path)
            return
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError("it is read-only")
        with contextlib.suppress(FileExistsError):  # the next line then says "Not a directory"
            target.parent.mkdir(parents=True)
        work = Path(tempfile.mkdtemp(prefix=f".{target.name[:60]}.partial-", dir=target.parent))
        with FileLock(work / "lock"):
            new = work / "new"
            yield new
            _flush_to_disk(new)
            with contextlib.suppress(OSError):
                shutil.copymode(target, new)
            if target.is_dir():
                os.rename(target, work / "old")
            os.replace(new, target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        recover(target)


def _flush_to_disk(written: Path) -> None:
    """A file, or a folder's files. A full disk may only show now."""
    if os.name != "posix":
        return
    for path in filter(Path.is_file, [written, *written.glob("*")]):
        with open(path, "rb") as file:
            os.fsync(file)
