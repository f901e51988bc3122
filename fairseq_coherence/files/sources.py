"""Open users' files as streams of bytes: folders, archives, compressed files and standard input."""

import contextlib
import io
import os
import re
import stat
import sys
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from xopen import xopen

from fairseq_coherence.errors import UserError

STANDARD_INPUT = "-"
_HIDDEN = re.compile(r"(?:^|/)(?:\.[^./]|__MACOSX)")
_DAMAGED = "the compressed data is damaged or cut short"
FilePath = str | os.PathLike[str]


class UnreadableFile(UserError):
    """A whole file that cannot be used. Inside a folder or an archive, it is counted and passed over."""

    def __init__(self, name: str, reason: str = "", advice: str = "") -> None:
        super().__init__(": ".join(filter(None, [name, reason])) + (f". {advice}" if advice else ""))
        self.name = name
        self.reason = reason


class InputFile(NamedTuple):
    name: str
    open: Callable[[], contextlib.AbstractContextManager[IO[bytes]]]
    named_by_user: bool  # False for what was found inside a folder or an archive


@contextlib.contextmanager
def explained(name: str, cause: str = "") -> Iterator[None]:
    """Turn a failure to read `name` into UnreadableFile. Every decompressor has exceptions of its own."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError):
            raise
        system_message = (getattr(error, "strerror", None) or "").lower().replace("directory", "folder")
        raise UnreadableFile(name, system_message or cause or _DAMAGED) from None


def display_name(path: FilePath) -> str:
    return "standard input" if os.fspath(path) == STANDARD_INPUT else os.fspath(path)


@contextlib.contextmanager
def open_bytes(path: FilePath, on_read: Callable[[int], object] | None = None) -> Iterator[io.BufferedReader]:
    """A file's content, with gzip, xz, bzip2 or zstd undone. `on_read` is told the file's size at the end."""
    with contextlib.ExitStack() as stack:
        with explained(display_name(path)):
            if os.fspath(path) == STANDARD_INPUT:
                raw: Any = sys.stdin.buffer
            else:  # a descriptor has no name, so xopen goes by the content and not by the extension
                raw = stack.enter_context(open(os.open(path, os.O_RDONLY), "rb"))
            buffered = io.BufferedReader(raw)
            stack.callback(buffered.detach)  # so that standard input stays open
            decompressed = _decompressed(buffered)
            stream = _decompressed(decompressed)  # some servers compress twice
        yield stream
    if on_read and os.path.isfile(path):
        on_read(os.path.getsize(path))


def _decompressed(stream: IO[bytes]) -> io.BufferedReader:
    return cast(io.BufferedReader, xopen(stream, "rb", threads=0))  # whatever it returns can `peek`


def files_under(path: FilePath) -> list[str]:
    """The path itself or, for a folder, its files at any depth in a fixed order, without hidden ones."""
    path = os.fspath(path)
    with explained(path, "holds a loop of links"):
        if path == STANDARD_INPUT or not stat.S_ISDIR(os.stat(path).st_mode):
            return [path]
        folder = Path(path)
        enclosing = {each.resolve() for each in (folder, *folder.absolute().parents)}
        entries = [entry for entry in folder.iterdir() if entry.resolve() not in enclosing]
        entries = [entry for entry in entries if not entry.is_fifo() and not _HIDDEN.match(entry.name)]
    files = []
    for entry in sorted(entries, key=lambda entry: (entry.is_dir(), entry)):
        files += files_under(entry) if entry.is_dir() else [str(entry)]
    return files


def sources_in(
    path: str, named_by_user: bool = True, on_read: Callable[[int], object] | None = None
) -> Iterator[InputFile]:
    """The file itself or, for a zip or tar archive, its members. Read each before taking the next."""
    with open_bytes(path, on_read) as stream:
        yield from _unpacked(display_name(path), stream, named_by_user)


def _unpacked(
    name: str, stream: io.BufferedReader, named_by_user: bool, depth: int = 2
) -> Iterator[InputFile]:
    with explained(name):
        head = stream.peek(512) if depth else b""
        if head[257:262] == b"ustar":
            members = _tar_members(stream)
        elif head.startswith(b"PK\x03\x04"):
            members = _zip_members(name, stream, named_by_user)
        else:
            yield InputFile(name, lambda: contextlib.nullcontext(stream), named_by_user)
            return
        for member, file in members:
            if not _HIDDEN.search(member):
                yield from _unpacked(f"{name}/{member}", _decompressed(file), False, depth - 1)


def _tar_members(stream: io.BufferedReader) -> Iterator[tuple[str, Any]]:
    archive = tarfile.TarFile.open(fileobj=stream, mode="r|")
    return ((entry.name, archive.extractfile(entry)) for entry in archive if entry.isfile())


def _zip_members(name: str, stream: io.BufferedReader, named_by_user: bool) -> Iterator[tuple[str, Any]]:
    seekable = stream if os.path.isfile(name) else io.BytesIO(stream.read())
    archive = zipfile.ZipFile(seekable)
    if named_by_user and {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        raise UnreadableFile(name, "is a spreadsheet or an office document", "Save it as CSV or text")
    return ((entry.filename, archive.open(entry)) for entry in archive.filelist if not entry.is_dir())
