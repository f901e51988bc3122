"""Read users' text files: in the encoding of their byte-order mark, else in UTF-8, else in cp1252."""

import codecs
import functools
import itertools
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from io import BufferedReader

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.binary_tables import WORKBOOK_STARTS, workbook_lines
from fairseq_coherence.files.sources import FilePath, UnreadableFile, display_name, explained, open_bytes
from fairseq_coherence.text.folding import composed

logger = logging.getLogger(__name__)

BLOCK_BYTES = 1 << 17
MAX_RECORD = 2_000_000  # characters of a line, a row or a recipe
MAX_WHOLE_FILE = 100_000_000
TOO_LONG = f"longer than the limit of {MAX_RECORD:,} characters"

_CONTROL = re.compile(r"[\x01-\x08\x0e-\x19\x1c-\x1f]")
_BINARY_START = re.compile(r"%PDF-|PAR1|PK\x03\x04|\xd0\xcf\x11\xe0|\WPNG|\0+$")
_UNDECODED_BYTE = re.compile(r"[\udc80-\udcff]")
_UNDECODED_LINE = re.compile(r"^.*[\udc80-\udcff].*", re.MULTILINE)
# Old Macs end lines with a carriage return. A stray one must not: it would misalign parallel files.
_OLD_MAC_LINES = re.compile(r"[^\r\n]*\r[^\n]+(?:\Z|\n.*\r)", re.DOTALL)
_NOT_TEXT = ("\0", "\x1a", "(?m)^\ufeff+", r"\x1b\[[0-9;]*m")  # padding, joined files' marks, colours

# Set while a command runs: its --encoding, or "" if it has none. An empty file is then an error.
command_encoding: ContextVar[str | None] = ContextVar("command_encoding", default=None)


def decode_stream(
    stream: BufferedReader,
    name: str,
    encoding: str | None = None,
    legacy: Callable[[bytes], str] | None = None,
) -> Iterator[str]:
    """Pieces of text, with `\\n` for line ends and accents composed."""
    return map(normalized, decode_as_typed(stream, name, encoding, legacy))


def decode_as_typed(
    stream: BufferedReader,
    name: str,
    encoding: str | None = None,
    legacy: Callable[[bytes], str] | None = None,
) -> Iterator[str]:
    """Pieces of text, with their carriage returns and accents as they were saved.

    Args:
        name: the file's, for messages
        encoding: by default, the running command's `--encoding`
        legacy: names the code page of a line that is not UTF-8, if that may be another than cp1252
    """

    @functools.cache
    def warn_once(message: str) -> None:
        logger.warning(f"{name} {message}")

    def reread(match: re.Match[str]) -> str:
        line = match[0].encode("utf-8", "surrogateescape")
        code_page = legacy(line) if legacy else "cp1252"
        warn_once(f"is not UTF-8: reading it as {code_page} (see --encoding)")
        return line.decode(code_page, "replace")

    named = encoding or command_encoding.get()
    blocks = iter(lambda: stream.read(BLOCK_BYTES) + stream.readline(BLOCK_BYTES), b"")
    with explained(name, f"is damaged, or --encoding {named} does not fit it" if named else ""):
        head = next(blocks, b"")
        marked = json.detect_encoding(head)  # by a byte-order mark, or UTF-16's zeros
        codec = named if named and marked == "utf-8" else marked
        start = re.sub(r"\r\r?\n", "\n", head.decode(codec, "replace"))
        is_guessed_from_zeros = marked.endswith(("le", "be"))  # which a binary file has too
        is_bytes = is_guessed_from_zeros or head.startswith(WORKBOOK_STARTS)
        _refuse_binary(head.decode("latin-1") if is_bytes else start, name)
        if not marked.startswith("utf-8"):
            warn_once(f"is not UTF-8: reading it as {marked}")

        is_old_mac = _OLD_MAC_LINES.match(start)
        errors = "surrogateescape" if codec.startswith("utf-8") and not named else "replace"
        for text in codecs.iterdecode(itertools.chain([head], blocks), codec, errors):
            for unwanted in _NOT_TEXT:
                text = re.sub(unwanted, "", text)
            if is_old_mac:
                text = re.sub(r"\r\r?\n|\r", "\n", text)
            if named and "\ufffd" in text:
                warn_once(f"has bytes that are not {codec}: they are read as U+FFFD")
            if _UNDECODED_BYTE.search(text):
                text = _UNDECODED_LINE.sub(reread, text)
            yield text


def _refuse_binary(start: str, name: str) -> None:
    if len(_CONTROL.findall(start)) > len(start) / 20 or _BINARY_START.match(start):
        raise UnreadableFile(name, "is a binary file, not text", "Save it as CSV or plain text")


def with_plain_line_ends(text: str) -> str:
    return re.sub(r"\r\r?(?=\n)", "", text).rstrip("\r").replace("\r", " ")


def normalized(text: str) -> str:
    return composed(with_plain_line_ends(text.replace("\ufeff", "")))


def read_pieces(path: FilePath, encoding: str | None = None, workbook: bool = False) -> Iterator[str]:
    """A file's text, a piece at a time. With `workbook`, a spreadsheet reads as CSV."""
    with open_bytes(path) as stream:
        yield from map(normalized, stream_pieces(stream, display_name(path), encoding, workbook))


def stream_pieces(
    stream: BufferedReader, name: str, encoding: str | None = None, workbook: bool = False
) -> Iterator[str]:
    """`read_pieces`, as typed, for a file that is open."""
    with explained(name):
        is_workbook = workbook and stream.peek(4).startswith(WORKBOOK_STARTS)
        pieces = workbook_lines(stream, name) if is_workbook else decode_as_typed(stream, name, encoding)
        first = next(pieces, "")
        if not first and command_encoding.get() is not None:
            raise UnreadableFile(name, "is empty")
        yield first
        yield from pieces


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
    for text in itertools.accumulate(read_pieces(path, encoding)):
        if len(text) > MAX_WHOLE_FILE:
            raise UserError(f"{display_name(path)}: longer than the limit of {MAX_WHOLE_FILE:,} characters")
    return text.removesuffix("\n")
