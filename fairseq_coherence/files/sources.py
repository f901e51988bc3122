"""Open users' files as streams of bytes: folders, archives, compressed files and standard input."""

import bz2
import contextlib
import gzip
import io
import lzma
import os
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from fairseq_coherence.errors import UserError

STANDARD_INPUT = "-"
MAX_WRAPPINGS = 3
_HEAD_BYTES = 512
_DECOMPRESSORS: dict[tuple[bytes, ...], Callable[[Any], Any]] = {
    (b"\x1f\x8b",): gzip.open,
    (b"\xfd7zXZ\x00",): lzma.open,
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.open,
}
_DAMAGE = (EOFError, gzip.BadGzipFile, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)

FilePath = str | os.PathLike[str]


class UnreadableFile(UserError):
    """A whole file that cannot be used. Inside a folder or an archive, it is counted and passed over."""

    def __init__(self, name: str, reason: str, advice: str = "") -> None:
        super().__init__(f"{name}: {reason}" + (f". {advice}" if advice else ""))
        self.name = name
        self.reason = reason

    def __reduce__(self) -> tuple[Any, ...]:
        return UserError, self.args


@dataclass(frozen=True)
class Source:
    name: str
    open: Callable[[], contextlib.AbstractContextManager[IO[bytes]]]
    # False for what was found inside a folder or an archive.
    named_by_user: bool


class _Stream(io.RawIOBase):
    """Shows its first bytes without seeking, since pipes cannot, and turns read errors into ours."""

    def __init__(self, name: str, inner: IO[bytes], on_read: Callable[[int], object] | None) -> None:
        self.name, self.inner, self.on_read = name, inner, on_read
        self.head = self.unread = self._read(_HEAD_BYTES)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.unread[: len(buffer)] or self._read(len(buffer))
        self.unread = self.unread[len(data) :]
        buffer[: len(data)] = data
        return len(data)

    def _read(self, size: int) -> bytes:
        with _explained(self.name):
            data = self.inner.read(size)
        if self.on_read:
            self.on_read(len(data))
        return data


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE:
        raise UnreadableFile(name, "the compressed data is damaged or cut short") from None
    except FileNotFoundError:
        raise UnreadableFile(name, "no such file") from None
    except IsADirectoryError:
        raise UnreadableFile(name, "is a folder, not a file") from None
    except OSError as error:
        raise UnreadableFile(name, f"cannot be read: {error.strerror or error}") from None


def display_name(path: FilePath) -> str:
    return "standard input" if os.fspath(path) == STANDARD_INPUT else os.fspath(path)


def _unwrapped(name: str, stream: IO[bytes], on_read: Callable[[int], object] | None = None) -> IO[bytes]:
    for _ in range(MAX_WRAPPINGS + 1):
        raw = _Stream(name, stream, on_read)
        stream, on_read = io.BufferedReader(raw), None
        decompress = next((it for magic, it in _DECOMPRESSORS.items() if raw.head.startswith(magic)), None)
        if decompress is None:
            return stream
        stream = decompress(stream)
    raise UnreadableFile(name, f"is compressed more than {MAX_WRAPPINGS} times over")


@contextlib.contextmanager
def open_bytes(path: FilePath, on_read: Callable[[int], object] | None = None) -> Iterator[IO[bytes]]:
    """A file's content, with gzip, xz or bzip2 undone whatever its name. `-` is standard input."""
    name = display_name(path)
    with contextlib.ExitStack() as stack:
        with _explained(name):
            piped = os.fspath(path) == STANDARD_INPUT
            file = sys.stdin.buffer if piped else stack.enter_context(open(path, "rb"))
        yield _unwrapped(name, file, on_read)


def files_under(path: FilePath) -> list[str]:
    """The path itself or, for a folder, its files at any depth in a fixed order, without hidden ones."""
    path = os.fspath(path)
    if path != STANDARD_INPUT and not os.path.exists(path):
        raise UnreadableFile(path, "no such file or folder")
    if path == STANDARD_INPUT or not os.path.isdir(path):
        return [path]

    def refuse(error: OSError) -> None:
        raise UnreadableFile(error.filename, f"cannot be read: {error.strerror}")

    found, visited = [], set()
    for folder, folders, names in os.walk(path, onerror=refuse, followlinks=True):
        if os.path.realpath(folder) in visited:
            folders.clear()
            continue
        visited.add(os.path.realpath(folder))
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        found += [os.path.join(folder, name) for name in sorted(names) if not _is_hidden(name)]
    # Opening a pipe that nobody writes to would hang. A dangling link stays, to be reported.
    return [file for file in found if os.path.isfile(file) or not os.path.exists(file)]


def _is_hidden(name: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) and part.strip(".") for part in name.split("/"))


def sources_in(
    path: str, named_by_user: bool = True, on_read: Callable[[int], object] | None = None
) -> Iterator[Source]:
    """The file itself or, for a zip or tar archive, its members. Read each before taking the next."""
    name = display_name(path)
    with open_bytes(path, on_read) as stream:
        head = stream.peek(_HEAD_BYTES)  # type: ignore[attr-defined]
        if head[257:262] == b"ustar":
            yield from _tar_members(name, stream)
        elif head.startswith(b"PK\x03\x04") and os.path.isfile(path):
            yield from _zip_members(path)
        else:
            yield Source(name, lambda: contextlib.nullcontext(stream), named_by_user)


def _member(name: str, open_member: Callable[..., Any], entry: object) -> Source:
    @contextlib.contextmanager
    def opened() -> Iterator[IO[bytes]]:
        try:
            with _explained(name):
                file = open_member(entry)
        except (RuntimeError, UnicodeError):
            raise UnreadableFile(name, "is encrypted, or packed by a method that Python lacks") from None
        with file:
            yield _unwrapped(name, file)

    return Source(name, opened, named_by_user=False)


def _tar_members(name: str, stream: IO[bytes]) -> Iterator[Source]:
    with _explained(name), tarfile.open(fileobj=stream, mode="r|") as archive:
        for entry in archive:
            if entry.isfile() and not _is_hidden(entry.name):
                yield _member(f"{name}/{entry.name}", archive.extractfile, entry)


def _zip_members(path: str) -> Iterator[Source]:
    try:
        with _explained(path):
            archive = zipfile.ZipFile(path)
    except (NotImplementedError, UnicodeError):
        raise UnreadableFile(path, "the compressed data is damaged or cut short") from None
    with archive:
        if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
            raise UnreadableFile(path, "is a spreadsheet or an office document", "Save it as CSV or text")
        for entry in archive.infolist():
            if not entry.filename.endswith("/") and not _is_hidden(entry.filename):
                yield _member(f"{path}/{entry.filename}", archive.open, entry)
