"""Read the records of JSON, JSON Lines, CSV, TSV or Parquet, as a stream."""

import codecs
import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, TypeVar

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.binary_tables import PARQUET_START, WORKBOOK_STARTS, parquet_rows, workbook_rows
from fairseq_coherence.files.json_stream import BrokenJson, json_values
from fairseq_coherence.files.layout import NO_LAYOUT, Layout
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.sources import FilePath, display_name, explained, open_bytes
from fairseq_coherence.files.table_output import from_text_cell
from fairseq_coherence.files.tables import (
    HEADER_WITHIN_LINES,
    HeaderTest,
    Table,
    column_key,
    distinct_names,
    unknown_columns,
)
from fairseq_coherence.files.text import (
    MAX_RECORD,
    TOO_LONG,
    normalized,
    split_lines,
    stream_pieces,
    with_plain_line_ends,
)
from fairseq_coherence.text.chat import has_roles

_HEAD_CHARACTERS = 1 << 16
_COMMENT = re.compile(r"\s*(?://|#|```)")
_STRING = r'"(?:[^"\\]|\\.)*"'
_JSON_LINES = re.compile(rf"\{{\s*{_STRING}\s*:|\[\s*{_STRING}\s*[,\]]")
_JSON_DOCUMENT = re.compile(r'\{\s*$|\[\s*(?:$|\{\s*(?:"|$)|\[\s*(?:"|$))')
_COMPRESSED = re.compile(r"\.(?:gz|xz|bz2|zst)$")

Item = TypeVar("Item")


class Record(NamedTuple):
    value: Any  # of a CSV's row, a dict of strings
    place: str
    layout: Layout = NO_LAYOUT


@dataclass
class OpenFile:
    """A file whose start can be looked at before it is read, once, so that it may be a pipe.

    Attributes:
        head: the start of its text
        start: its first bytes
        records: of Parquet, which has no text
        sheet: the rows of a workbook, which has none either
    """

    name: str
    head: str
    start: bytes
    typed_pieces: Iterator[str]
    records: Iterator[Record] | None = None
    sheet: list[list[object]] | None = None

    @classmethod
    def at(cls, path: FilePath) -> "OpenFile":
        name = display_name(path)
        with contextlib.ExitStack() as stack, explained(name):
            stream = stack.enter_context(open_bytes(path))
            start = stream.peek(_HEAD_CHARACTERS)
            if start.startswith(PARQUET_START):
                return cls(
                    name, "", start, iter(()), _closing(stack.pop_all(), _parquet_records(stream, name))
                )
            if start.startswith(WORKBOOK_STARTS):
                return cls(name, "", start, iter(()), sheet=workbook_rows(stream, name))
            pieces = _closing(stack.pop_all(), stream_pieces(stream, name))
        head = ""
        for piece in pieces:
            head = head + piece if head.strip() else "\n" * head.count("\n") + piece
            if len(head) >= _HEAD_CHARACTERS and head.strip():
                break
        return cls(name, normalized(head), start, itertools.chain([head], pieces))

    @property
    def is_plain_utf8(self) -> bool:
        """Whether it starts in UTF-8 with no byte-order mark, as a spreadsheet's files do not."""
        start = codecs.getincrementaldecoder("utf-8")("replace").decode(self.start)
        return not (start.startswith("\ufeff") or "\ufffd" in start)

    @property
    def suffix(self) -> str:
        """In lower case, without its dot or a compressor's suffix."""
        return _COMPRESSED.sub("", self.name.lower()).rpartition(".")[2]

    @property
    def first_line(self) -> str:
        """The first that is neither blank nor a comment."""
        lines = (line.strip() for line in self.head.split("\n") if not _COMMENT.match(line))
        return next(filter(None, lines), "")

    @property
    def is_json(self) -> bool:
        first = self.first_line
        holds_strings = self.suffix in ("json", "jsonl", "ndjson") and first.startswith('"')
        return bool(holds_strings or _JSON_DOCUMENT.match(first) or _JSON_LINES.match(first))

    def pieces(self) -> Iterator[str]:
        return map(normalized, self.typed_pieces)

    def lines(self) -> Iterator[str]:
        for number, line in enumerate(split_lines(self.pieces()), start=1):
            if len(line) > MAX_RECORD:
                raise UserError(f"{self.name}, line {number}: {TOO_LONG}")
            yield line


def _closing(opened: contextlib.ExitStack, items: Iterator[Item]) -> Iterator[Item]:
    with opened:
        yield from items


def _parquet_records(stream: IO[bytes], name: str) -> Iterator[Record]:
    layout = None
    for number, (row, columns) in enumerate(parquet_rows(stream, name), start=1):
        layout = layout or Layout(schema=columns.schema, categories=columns.categories)
        yield Record(row, f"{name}, row {number}", layout)


def json_records(file: OpenFile, skipped: SkipLog) -> Iterator[Record]:
    """Each item of a JSON list, or each line's value. A list of chat messages is one record."""
    is_one_list = file.suffix == "json" and file.first_line.startswith("[") and "\n[" not in file.head.strip()
    pieces = map(with_plain_line_ends, file.typed_pieces)
    if is_one_list or _JSON_DOCUMENT.match(file.first_line):
        return _list_items(file.name, pieces)
    return _line_values(file.name, split_lines(pieces), skipped)


def table_records(file: OpenFile, is_header: HeaderTest, expected: str, skipped: SkipLog) -> Iterator[Record]:
    """Each row, under the header's own names. `is_header` and `expected` are those of `Table`."""
    if file.sheet is not None:
        yield from _sheet_records(file.name, file.sheet, is_header, expected)
        return
    table = Table(file.name, split_lines(file.typed_pieces), is_header, expected)
    separator = table.separator if len(table.header) > 1 else ","  # one column shows none
    layout = Layout(separator, not file.is_plain_utf8, table.header)
    for row in table.rows(skipped):
        cells = {name: from_text_cell(cell) for name, cell in row.typed.items()}
        yield Record(cells, f"{file.name}, line {row.line}", layout)


def _sheet_records(
    name: str, rows: list[list[object]], is_header: HeaderTest, expected: str
) -> Iterator[Record]:
    top = [["" if cell is None else str(cell) for cell in row] for row in rows[:HEADER_WITHIN_LINES]]
    keys = [list(map(column_key, names)) for names in top]
    index = next((index for index, row in enumerate(keys) if is_header(row)), None)
    if index is None:
        raise unknown_columns(name, next((row for row in keys if any(row[1:])), keys[0]), expected)
    layout = Layout(needs_bom=True, header=distinct_names(top[index]))
    for number, row in enumerate(rows[index + 1 :], start=index + 2):
        if row != rows[index] and any(cell is not None for cell in row):  # joined sheets repeat their header
            yield Record(dict(zip(layout.header, row, strict=False)), f"{name}, row {number}", layout)


def lookup(record: object, name: str) -> Any:
    """A field's value, whatever the key's case. `meta.title` looks in `meta`, and `choices.0` in a list."""
    outer, dot, inner = name.partition(".")
    if (
        isinstance(record, list)
        and outer.removeprefix("-").isdecimal()
        and -len(record) <= int(outer) < len(record)
    ):
        return lookup(record[int(outer)], inner) if dot else record[int(outer)]
    if not isinstance(record, Mapping):
        return None
    if name in record:
        return record[name]
    wanted = column_key(name)
    for key, value in record.items():
        if column_key(key) == wanted:
            return value
    return lookup(lookup(record, outer), inner) if dot else None


def _line_values(name: str, lines: Iterable[str], skipped: SkipLog) -> Iterator[Record]:
    for number, line in enumerate(lines, start=1):
        if not line.strip() or _COMMENT.match(line):
            continue
        place = f"{name}, line {number}"
        if len(line) > MAX_RECORD:
            skipped.add(TOO_LONG, place)
            continue
        try:
            values = [json.loads(line)]
        except (ValueError, RecursionError):
            try:  # slower, but it takes a spare comma, or two records on a line
                values = [value for value, _ in json_values([line.rstrip(", ")], number, lambda _: False)]
            except BrokenJson:
                values = []
        if not values:
            skipped.add("not valid JSON", place)
        yield from (Record(value, place) for value in values)


def _list_items(name: str, pieces: Iterable[str]) -> Iterator[Record]:
    def is_record(value: object) -> bool:
        return isinstance(value, dict) and not has_roles([value])

    numbers = itertools.count(1)
    try:
        for part, _ in json_values(pieces, 1, is_record):
            for value in part if isinstance(part, list) and not has_roles(part) else [part]:
                yield Record(value, f"{name}, record {next(numbers)}")
    except BrokenJson as error:
        raise UserError(f"{name}, line {error.line}: {error.reason}") from None
