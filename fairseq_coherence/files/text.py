"""Read users' text files: in the encoding of their byte-order mark, else in UTF-8, else in cp1252."""

import codecs
import functools
import itertools
import json
import logging
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.sources import FilePath, UnreadableFile, display_name, explained, open_bytes

BLOCK_BYTES = 1 << 17
MAX_RECORD, MAX_WHOLE_FILE = 2_000_000, 100_000_000  # characters; a record is a line, a row or a recipe
TOO_LONG = f"longer than the limit of {MAX_RECORD:,} characters"
_CONTROL, _STRAY = re.compile(r"[\x01-\x08\x0e-\x19\x1c-\x1f]"), re.compile(r"[\udc80-\udcff]")
# Set while a command runs: its --encoding, or "" if it has none. An empty file is then an error.
command_encoding: ContextVar[str | None] = ContextVar("command_encoding", default=None)


def decode_stream(stream: Any, name: str, encoding: str | None = None, legacy: Any = None) -> Iterator[str]:
    """Pieces of text, with `\\n` for line ends. `legacy(line)` names the code page if that is not cp1252."""
    warn = functools.cache(lambda message: logging.getLogger(__name__).warning(f"{name} {message}"))

    def reread(match: re.Match[str]) -> str:
        line = match[0].encode("utf-8", "surrogateescape")
        warn(f"is not UTF-8: reading it as {(page := legacy(line) if legacy else 'cp1252')} (see --encoding)")
        return line.decode(page, "replace")

    named = encoding or command_encoding.get()
    blocks = iter(lambda: stream.read(BLOCK_BYTES) + stream.readline(BLOCK_BYTES), b"")
    with explained(name, f"is damaged, or --encoding {named} does not fit it" if named else ""):
        marked = json.detect_encoding(head := next(blocks, b""))  # by a byte-order mark, or UTF-16's zeros
        codec = named if named and marked == "utf-8" else marked
        start = re.sub(r"\r\r?\n", "\n", head.decode(codec, "replace"))
        sample = head.decode("latin-1") if marked.endswith(("le", "be")) else start  # zeros may mislead
        if len(_CONTROL.findall(sample)) > len(sample) / 20 or re.match(r"%PDF-|PAR1|\WPNG|\0+$", sample):
            raise UnreadableFile(name, "is a binary file, not text", "Save it as CSV or plain text")
        if not marked.startswith("utf-8"):
            warn(f"is not UTF-8: reading it as {marked}")
        # Old Macs end lines with a carriage return. A stray one must not: it would misalign parallel files.
        old_mac = re.match(r"[^\r\n]*\r[^\n]+(?:\Z|\n.*\r)", start, re.DOTALL)
        errors = "surrogateescape" if codec.startswith("utf-8") and not named else "replace"
        for text in codecs.iterdecode(itertools.chain([head], blocks), codec, errors):
            for unwanted in ("\0", "\x1a", "\ufeff", r"\x1b\[[0-9;]*m", r"\r\r?(?=\n)"):  # padding, colours
                text = re.sub(unwanted, "", text)
            text = text.replace("\r", "\n") if old_mac else text.rstrip("\r").replace("\r", " ")
            if named and "\ufffd" in text:
                warn(f"has bytes that are not {codec}: they are read as U+FFFD")
            yield composed(re.sub(r"(?m)^.*[\udc80-\udcff].*", reread, text) if _STRAY.search(text) else text)


def composed(text: str) -> str:
    """Unicode's composed form. Its cost grows with the square of a run of accents, so such a run is cut."""
    return text if text.isascii() else unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]{30}", "", text))


def parquet_lines(stream: Any, name: str) -> Iterator[str]:
    """A Parquet file's rows as JSON Lines. Pictures and dates, which JSON lacks, become null."""
    with explained(name, "is Parquet, which needs an extra: pip install 'fairseq-coherence[parquet]'"):
        import pyarrow.parquet
    with explained(name, "is a damaged Parquet file"):
        for batch in pyarrow.parquet.ParquetFile(pyarrow.BufferReader(stream.read())).iter_batches(256):
            yield from (json.dumps(row, default=lambda _: None) + "\n" for row in batch.to_pylist())


def read_pieces(path: FilePath, encoding: str | None = None, parquet: bool = False) -> Iterator[str]:
    """A file's text, a piece at a time. With `parquet`, a Parquet file reads as JSON Lines."""
    with open_bytes(path) as stream, explained(name := display_name(path)):
        rows = parquet and stream.peek(4).startswith(b"PAR1")
        pieces = parquet_lines(stream, name) if rows else decode_stream(stream, name, encoding)
        if not (first := next(pieces, "")) and command_encoding.get() is not None:
            raise UnreadableFile(name, "is empty")
        yield from itertools.chain([first], pieces)


def split_lines(pieces: Iterable[str]) -> Iterator[str]:
    """Lines without their ends. One past MAX_RECORD is given out at once, cut soon after that length."""
    unfinished: str | None = ""  # None while the rest of such a line goes by
    for first, *others in (piece.split("\n") for piece in pieces):
        if unfinished is not None and (len(unfinished := unfinished + first) > MAX_RECORD or others):
            yield unfinished
            unfinished = None
        unfinished = others.pop() if others else unfinished
        yield from others
    yield from filter(None, [unfinished])


def read_lines(path: FilePath, encoding: str | None = None, parquet: bool = False) -> Iterator[str]:
    """Stream a file's lines without their line ends. Empty lines are kept."""
    for number, line in enumerate(split_lines(read_pieces(path, encoding, parquet)), start=1):
        if len(line) > MAX_RECORD:
            raise UserError(f"{display_name(path)}, line {number}: {TOO_LONG}")
        yield line


def read_text(path: FilePath, encoding: str | None = None) -> str:
    """A whole file, without its last line end."""
    for text in itertools.accumulate(read_pieces(path, encoding)):
        if len(text) > MAX_WHOLE_FILE:
            raise UserError(f"{display_name(path)}: longer than the limit of {MAX_WHOLE_FILE:,} characters")
    return text.removesuffix("\n")
