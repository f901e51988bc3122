"""Write outputs so that a reader sees the old whole or the new whole, never a part.

The new content is made in a hidden folder beside its destination, flushed to disk, and renamed into place.
What a killed run leaves there is removed by the next run that writes to the same destination.
"""

import contextlib
import ctypes
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, TextIO

from fairseq_coherence.errors import UserError

if sys.platform != "win32":
    import fcntl

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def refuse_overwriting(
    inputs: Iterable[str | os.PathLike[str] | None], outputs: Iterable[str | os.PathLike[str] | None]
) -> None:
    """Raise UserError if an output that exists is an input, holds one, or lies in a folder that is read.

    None is passed over. `-` is the file behind standard input or output, if there is one.
    """
    read = [(path, Path("/dev/stdin" if path == "-" else path).resolve()) for path in inputs if path]
    for output in filter(None, outputs):
        target = Path("/dev/stdout" if output == "-" else output).resolve()
        for path, source in read if target.is_file() or target.is_dir() else ():
            nested = source.is_relative_to(target) or target.is_relative_to(source)
            if source.exists() and (nested or source.samefile(target)):
                name = "standard output" if output == "-" else output
                raise UserError(f"writing {name} would overwrite the input {path}: name another output")


@contextlib.contextmanager
def atomic_file(path: str | os.PathLike[str], encoding: str = "utf-8") -> Iterator[TextIO]:
    """A text file that takes the place of `path` when the block ends without an error."""
    with _explained(path):
        if os.path.isdir(path) or os.fspath(path).endswith(os.sep):
            raise UserError(f"cannot write {path}: it is a folder")
        if _is_stream(path):
            with open(path, "a", encoding=encoding, newline="") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        with _staging(target) as staged:
            with open(staged, "w", encoding=encoding, newline="") as file:
                yield file
            _flush(staged)
            _inherit_permissions(target, staged)
            os.replace(staged, target)


@contextlib.contextmanager
def atomic_directory(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A folder that takes the place of `path` when the block ends without an error."""
    with _explained(path):
        target = Path(os.path.realpath(path))
        if target.exists() and not target.is_dir():
            raise UserError(f"cannot write {path}: it is a file, not a folder")
        if os.path.ismount(target) or Path.cwd().is_relative_to(target):
            raise UserError(
                f"cannot write {path}: the folder is replaced as a whole, which the current folder and "
                "a mount point cannot be. Name a new folder inside it."
            )
        with _staging(target) as staged:
            staged.mkdir()
            _inherit_permissions(target, staged)
            yield staged
            for entry in [*staged.iterdir(), staged]:
                _flush(entry)
            if not target.exists():
                os.rename(staged, target)
            elif not _exchange(staged, target):
                os.rename(target, staged.with_name("old"))
                os.rename(staged, target)


def recover(path: str | os.PathLike[str]) -> None:
    """Clear away what killed runs left beside `path`."""
    target = Path(os.path.realpath(path))
    with contextlib.suppress(OSError):
        for folder in list(target.parent.iterdir()):
            if folder.name.startswith(_prefix(target)) and folder.is_dir() and not folder.is_symlink():
                with contextlib.suppress(OSError), open(folder / "lock", "a") as lock:
                    if _try_lock(lock):
                        _discard(folder, target)


@contextlib.contextmanager
def _explained(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (FileExistsError, NotADirectoryError):
        raise UserError(f"cannot write {path}: a part of that path is a file, not a folder") from None
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from None


@contextlib.contextmanager
def _staging(target: Path) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    recover(target)
    # A rename would get round the protection.
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError("it is read-only")
    folder = Path(tempfile.mkdtemp(prefix=_prefix(target), dir=target.parent))
    with contextlib.ExitStack() as stack:
        try:
            _try_lock(stack.enter_context(open(folder / "lock", "a")))
            yield folder / "new"
            _flush(target.parent)
        finally:
            _discard(folder, target)
    shutil.rmtree(folder, ignore_errors=True)  # NFS and Windows keep a folder while a file in it is open


def _prefix(target: Path) -> str:
    return f".{target.name[:60]}.partial-"


def _discard(folder: Path, target: Path) -> None:
    # Where two folders cannot be exchanged in one step, a run may have stopped between its two renames.
    if (folder / "old").exists() and (folder / "new").exists() and not target.exists():
        os.rename(folder / "old", target)
    shutil.rmtree(folder, ignore_errors=True)


def _try_lock(file: IO[str]) -> bool:
    """The system drops a lock when its process dies, so a folder that can be locked has no writer."""
    if sys.platform == "win32":
        return False
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, if the system and the file system can."""
    if sys.platform != "linux":
        return False
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(rename and rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0)


def _is_stream(path: str | os.PathLike[str]) -> bool:
    """A pipe, a device or an inherited descriptor is written to, never replaced."""
    inherited = os.path.abspath(path).startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/"))
    return inherited or (os.path.exists(path) and not os.path.isfile(path))


def _inherit_permissions(old: Path, new: Path) -> None:
    # Some file systems have no owners or modes.
    with contextlib.suppress(OSError):
        if sys.platform != "win32":
            os.chown(new, -1, old.stat().st_gid)
    with contextlib.suppress(OSError):
        shutil.copymode(old, new)


def _flush(path: Path) -> None:
    """A full disk may only show now. Not every system can flush a folder."""
    if sys.platform == "win32" or path.is_symlink() or not (path.is_file() or path.is_dir()):
        return
    with contextlib.suppress(OSError if path.is_dir() else PermissionError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
