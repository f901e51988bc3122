"""Turn a stream of bytes into clean text, a piece at a time, whatever saved it."""

import codecs
import itertools
import logging
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import IO

import regex

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.code_pages import MixedDecoder
from fairseq_coherence.files.sources import UnreadableFile

BLOCK_BYTES = 1 << 18
MAX_STRAY_RETURNS = 8

_BYTE_ORDER_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}
_BINARY_KINDS = {
    b"PK\x03\x04": ("a zip archive, a spreadsheet or a checkpoint", "Unpack it, or save it as CSV or text"),
    b"\xd0\xcf\x11\xe0": ("an Excel or Word file", "Save it as CSV or text"),
    b"%PDF-": ("a PDF file", ""),
    b"PAR1\x15": ("a Parquet file", "Export it as JSON Lines or CSV"),
    b"\x28\xb5\x2f\xfd": ("compressed with zstd", "Pipe it in: zstd -dc FILE | COMMAND -"),
    b"\x89PNG": ("a picture", ""),
    b"\xff\xd8\xff": ("a picture", ""),
}
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_DECLARATION = re.compile(rb"<(?:\?xml|meta)\b[^>]{0,200}?(?:encoding|charset)=[\"']?([\w-]+)", re.IGNORECASE)
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_PILE_OF_ACCENTS = regex.compile(r"(\p{M}{30})\p{M}+")
_CRLF = re.compile(r"\r\r?\n")

logger = logging.getLogger(__name__)


def decode_stream(stream: IO[bytes], name: str, encoding: str | None = None) -> Iterator[str]:
    """Pieces of text in Unicode's composed form, with `\\n` for every line end. A line may span pieces."""
    head = stream.read(BLOCK_BYTES)
    blocks = itertools.chain([head], iter(lambda: stream.read(BLOCK_BYTES), b""))
    encoding = _wide_encoding(head) or encoding
    if not (encoding and _codec(encoding).startswith(("utf-16", "utf-32"))):
        _refuse_binary(head, name)
    texts = _decode_as(blocks, name, encoding) if encoding else _decode_mixed(blocks, name, head)
    first = next(texts)
    old_mac = _ends_lines_with_returns(first)
    for text in _cut_between_words(itertools.chain([first], texts)):
        for padding in "\0\x1a\ufeff":  # of fixed-width exports, of DOS files, and of files joined with cat
            text = text.replace(padding, "")
        text = _COLOUR_CODE.sub("", _CRLF.sub("\n", text))
        if "\r" in text:
            text = "\n".join(_settle_returns(line, old_mac) for line in text.split("\n"))
        yield composed(text)


def composed(text: str) -> str:
    """Unicode's composed form. Its cost grows with the square of a pile of accents, so that is cut short."""
    if text.isascii() or unicodedata.is_normalized("NFC", text):
        return text
    return unicodedata.normalize("NFC", _PILE_OF_ACCENTS.sub(r"\1", text))


def _ends_lines_with_returns(start: str) -> bool:
    """A table from an old Mac has line feeds too, inside its cells."""
    first_line, feed, rest = _CRLF.sub("\n", start).partition("\n")
    return "\r" in first_line[:-1] and (not feed or "\r" in rest)


def _cut_between_words(texts: Iterable[str]) -> Iterator[str]:
    """Keep the halves of a line end together, and an accent with its letter."""
    held = ""
    for text in texts:
        text = held + text
        cut = text.rfind("\n") + 1 or text.rfind(" ") + 1 or max(len(text) - 2, 0)
        held = text[cut:]
        yield text[:cut]
    yield held.rstrip("\r").ljust(len(held), "\n")


def _settle_returns(line: str, usual_line_end: bool) -> str:
    """Old Macs end lines with a carriage return. A stray one must not: it would misalign parallel files."""
    return line.replace("\r", "\n" if usual_line_end or line.count("\r") > MAX_STRAY_RETURNS else " ")


def _codec(encoding: str) -> str:
    try:
        b"text".decode(encoding, "ignore")
        return codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise UserError(f"--encoding {encoding} is not a text encoding: try utf-8, cp1252 or cp437") from None


def _wide_encoding(head: bytes) -> str | None:
    for marks, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(marks):
            return encoding
    # With no mark, UTF-16 shows by a zero in every other byte.
    for encoding, low, high in (("utf-16-le", head[::2], head[1::2]), ("utf-16-be", head[1::2], head[::2])):
        if high.count(0) > len(high) / 2 and len(_CONTROL_BYTE.findall(low)) <= len(low) / 50:
            return encoding
    return None


def _refuse_binary(head: bytes, name: str) -> None:
    for magic, (kind, advice) in _BINARY_KINDS.items():
        if head.startswith(magic):
            raise UnreadableFile(name, f"is a binary file, not text: {kind}", advice)
    # Runs of zeros are padding or a lost disk block, which text files have too.
    sample = re.sub(rb"\0{16,}", b"", head)[:8192]
    if (head and not head.strip(b"\0")) or len(_CONTROL_BYTE.findall(sample)) > max(1, len(sample) / 20):
        raise UnreadableFile(name, "is a binary file, not text")


def _decode_as(blocks: Iterable[bytes], name: str, encoding: str) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    warned = False
    for block in itertools.chain(blocks, [b""]):
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeError:
            raise UnreadableFile(name, f"is not in the encoding {encoding}") from None
        if len(_CONTROL_BYTE.findall(text[:8192].encode(errors="ignore"))) > max(1, len(text[:8192]) / 20):
            raise UnreadableFile(name, "is a binary file, not text")
        if "\ufffd" in text and not warned:
            logger.warning(f"{name} has bytes that are not {encoding}: they are read as U+FFFD")
            warned = True
        yield text


def _decode_mixed(blocks: Iterable[bytes], name: str, head: bytes) -> Iterator[str]:
    declaration = _DECLARATION.search(head[:2048])
    decoder = MixedDecoder(declaration[1].decode() if declaration else None)
    held, announced = b"", decoder.declared
    for block in itertools.chain(blocks, [b""]):
        data = held + block
        cut = _whole_characters(data) if block else len(data)
        text, held = decoder.decode(data[:cut]), data[cut:]
        if decoder.code_page != announced:
            announced = decoder.code_page
            logger.warning(f"{name} is not UTF-8: reading it as {announced}")
        yield text


def _whole_characters(data: bytes) -> int:
    """The length of a prefix that splits no character, and no line if that can be helped."""
    if len(data) < BLOCK_BYTES:
        return len(data)
    cut = data.rfind(b"\n") + 1 or data.rfind(b" ") + 1
    return cut or next(
        (end for end in range(len(data) - 1, len(data) - 5, -1) if data[end] >> 6 != 2), len(data)
    )
