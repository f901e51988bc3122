"""The one place where users' text files are opened and decoded.

A file may be compressed, `-` is standard input, and its encoding and line ends are found from its content.
"""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.decoding import decode_stream
from fairseq_coherence.files.sources import FilePath, UnreadableFile, display_name, open_bytes

# In characters. A record is a line, a row of a table or one recipe's markup.
MAX_RECORD = 2_000_000
MAX_WHOLE_FILE = 100_000_000
TOO_LONG = f"longer than the limit of {MAX_RECORD:,} characters"

_encoding: ContextVar[str | None] = ContextVar("encoding", default=None)
_refuses_empty = ContextVar("refuses_empty", default=False)


@contextlib.contextmanager
def command_input(encoding: str | None) -> Iterator[None]:
    """Inside this block `encoding` is the default for every file, and an empty file is an error."""
    earlier = _encoding.set(encoding), _refuses_empty.set(True)
    try:
        yield
    finally:
        _encoding.reset(earlier[0])
        _refuses_empty.reset(earlier[1])


def read_pieces(path: FilePath, encoding: str | None = None) -> Iterator[str]:
    with open_bytes(path) as stream:
        if _refuses_empty.get() and not stream.peek(1):  # type: ignore[attr-defined]
            raise UnreadableFile(display_name(path), "is empty")
        yield from decode_stream(stream, display_name(path), encoding or _encoding.get())


def split_lines(pieces: Iterable[str]) -> Iterator[str]:
    """Lines without their ends. One past MAX_RECORD is given out at once, cut soon after that length."""
    unfinished: str | None = ""  # None while the rest of such a line goes by
    for piece in pieces:
        first, *others = piece.split("\n")
        if unfinished is not None:
            unfinished += first
            if others or len(unfinished) > MAX_RECORD:
                yield unfinished
                unfinished = None
        if others:
            unfinished = others.pop()
            yield from others
    if unfinished:
        yield unfinished


def read_lines(path: FilePath, encoding: str | None = None) -> Iterator[str]:
    """Stream a file's lines without their line ends. Empty lines are kept."""
    for number, line in enumerate(split_lines(read_pieces(path, encoding)), start=1):
        if len(line) > MAX_RECORD:
            raise UserError(f"{display_name(path)}, line {number}: {TOO_LONG}")
        yield line


def read_text(path: FilePath, encoding: str | None = None) -> str:
    """A whole file, without its last line end."""
    pieces, length = [], 0
    for piece in read_pieces(path, encoding):
        pieces.append(piece)
        length += len(piece)
        if length > MAX_WHOLE_FILE:
            raise UserError(f"{display_name(path)}: longer than the limit of {MAX_WHOLE_FILE:,} characters")
    return "".join(pieces).removesuffix("\n")
