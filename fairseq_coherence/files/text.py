"""The one place where users' text files are opened and decoded.

A file may be compressed, `-` is standard input, and its encoding and line ends are found from its content.
"""

from collections.abc import Iterable, Iterator

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.decoding import decode_stream
from fairseq_coherence.files.sources import FilePath, display_name, open_bytes

# In characters. A record is a line, a row of a table or one recipe's markup.
MAX_RECORD = 2_000_000
MAX_WHOLE_FILE = 100_000_000
TOO_LONG = f"longer than the limit of {MAX_RECORD:,} characters"


def read_pieces(path: FilePath, encoding: str | None = None) -> Iterator[str]:
    with open_bytes(path) as stream:
        yield from decode_stream(stream, display_name(path), encoding)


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
