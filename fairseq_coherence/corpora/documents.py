"""Read documents from plain text, JSON, a table or Parquet."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.sources import display_name
from fairseq_coherence.files.tables import Table, column_key
from fairseq_coherence.files.text import MAX_RECORD, TOO_LONG, read_pieces, split_lines
from fairseq_coherence.recipes.readers.base import BadRecord
from fairseq_coherence.recipes.readers.cells import as_list
from fairseq_coherence.recipes.readers.json_stream import BrokenJson, json_values

FORMATS = ("text", "json", "table")
USUAL_TEXT_FIELDS = ("text", "sentences")
_HEAD_CHARACTERS = 1 << 16
_COMMENT = re.compile(r"\s*(?://|#|```)")
_STRING = r'"(?:[^"\\]|\\.)*"'
_JSON_LINES = re.compile(rf"\{{\s*{_STRING}\s*:|\[\s*{_STRING}\s*[,\]]")
_JSON_DOCUMENT = re.compile(r'\{\s*$|\[\s*(?:$|\{\s*(?:"|$)|\[\s*(?:"|$))')
_TABLE_NAME = re.compile(r"\.[ct]sv(\.\w{2,3})?$", re.IGNORECASE)
# JSON can hold, escaped, what reading a file drops: terminal colours and padding.
_NOT_TEXT = re.compile(r"\x1b\[[0-9;]*m|[\0\ufeff]")

Lines = Iterable[tuple[int, str]]


@dataclass(frozen=True)
class Document:
    text: str | list[str]  # running text, or ready-made sentences
    source: str | None
    place: str


@dataclass(frozen=True)
class Fields:
    """The keys or columns to read. Several text fields hold a sentence each, or a list of them."""

    text: Sequence[str] = ()
    source: str | None = None


def read_documents(path: str, fields: Fields, format: str | None, skipped: SkipLog) -> Iterator[Document]:
    """Each document of a file. With no `format`, the first line, the file's name and `fields` decide it."""
    name = display_name(path)
    pieces, head = read_pieces(path, parquet=True), ""
    while len(head) < _HEAD_CHARACTERS and (piece := next(pieces, None)) is not None:
        head = head + piece if head.strip() else "\n" * head.count("\n") + piece
    if not head.strip():
        raise UserError(f"{name} is empty")
    pieces = itertools.chain([head], pieces)
    first = next((line.strip() for line in head.split("\n") if line.strip() and not _COMMENT.match(line)), "")
    named = bool(fields.text or fields.source)
    if format is None and (_JSON_DOCUMENT.match(first) or _JSON_LINES.match(first)):
        format = "json"
    format = format or ("table" if named or _TABLE_NAME.search(name) else "text")

    if format == "text":
        if named:
            raise UserError("--format text has no fields: leave out --text-field and --source-field")
        return (Document(line, None, f"{name}, line {number}") for number, line in _lines(name, pieces))
    if format == "table":
        records = _table_records(name, _lines(name, pieces), fields, skipped)
    elif _JSON_DOCUMENT.match(first):
        records = _json_list_records(name, pieces)
    else:
        records = _json_line_records(name, _lines(name, pieces), skipped)
    return _documents(records, fields, name, skipped)


def _lines(name: str, pieces: Iterable[str]) -> Lines:
    for number, line in enumerate(split_lines(pieces), start=1):
        if len(line) > MAX_RECORD:
            raise UserError(f"{name}, line {number}: {TOO_LONG}")
        yield number, line


def _json_line_records(name: str, lines: Lines, skipped: SkipLog) -> Iterator[tuple[Any, str]]:
    for number, line in lines:
        if not line.strip() or _COMMENT.match(line):
            continue
        try:
            values = [json.loads(line)]
        except (ValueError, RecursionError):
            try:  # slower, but it takes a spare comma, or two records on a line
                values = [value for value, _ in json_values([line.rstrip(", ")], number, lambda _: False)]
            except BrokenJson:
                values = []
        if not values:
            skipped.add("not valid JSON", f"{name}, line {number}")
        yield from ((value, f"{name}, line {number}") for value in values)


def _json_list_records(name: str, pieces: Iterable[str]) -> Iterator[tuple[Any, str]]:
    numbers = itertools.count(1)
    try:
        for part, _ in json_values(pieces, 1, lambda value: isinstance(value, dict)):
            for record in part if isinstance(part, list) else [part]:
                yield record, f"{name}, record {next(numbers)}"
    except BrokenJson as error:
        raise UserError(f"{name}, line {error.line}: {error.reason}") from None


def _table_records(name: str, lines: Lines, fields: Fields, skipped: SkipLog) -> Iterator[tuple[Any, str]]:
    named = [*fields.text, *filter(None, [fields.source])]

    def is_header(columns: list[str]) -> bool:
        has_text = bool(fields.text) or any(usual in columns for usual in USUAL_TEXT_FIELDS)
        return has_text and all(column_key(field) in columns for field in named)

    expected = (
        f"{', '.join(map(repr, named))}, from --text-field and --source-field"
        if fields.text
        else "a column 'text', or one named by --text-field. For one text a line, pass --format text"
    )
    for row in Table(name, (line for _, line in lines), is_header, expected).rows(skipped):
        yield {column: _cell_value(cell) for column, cell in row.cells.items()}, f"{name}, line {row.line}"


def _cell_value(cell: str) -> Any:
    """A cell's text, or the list of sentences that it spells. A broken list gives None."""
    try:
        return as_list(cell)
    except BadRecord:
        return None if re.search(r"""["']\s*\]$""", cell) else cell  # prose may open with a bracket too


def _documents(
    records: Iterable[tuple[Any, str]], fields: Fields, name: str, skipped: SkipLog
) -> Iterator[Document]:
    found, keys = False, dict[str, None]()
    for record, place in records:
        if not isinstance(record, dict):
            record = {"text": record}
        if not found:
            keys.update(dict.fromkeys(itertools.islice(record, 20 - len(keys))))
        values = [_lookup(record, field) for field in fields.text or [_usual_text_field(record)]]
        source = _lookup(record, fields.source) if fields.source else None
        if not all(isinstance(value, str) or _is_sentences(value) for value in values):
            skipped.add("no text or list of sentences in --text-field", place)
        elif fields.source and not (source := _source_text(source)):
            skipped.add("nothing in --source-field", place)
        else:
            found = True
            parts = (part for value in values for part in ([value] if isinstance(value, str) else value))
            sentences = [_NOT_TEXT.sub("", part) for part in parts]
            is_running_text = len(values) == 1 and isinstance(values[0], str)
            yield Document(sentences[0] if is_running_text else sentences, source, place)
    if keys and not found:
        wanted = " ".join(f"--text-field {field}" for field in fields.text) or "a text (give --text-field)"
        wanted += f" and --source-field {fields.source}" if fields.source else ""
        raise UserError(f"{name}: no record has {wanted}. Its fields are {', '.join(map(repr, keys))}")


def _usual_text_field(record: Mapping[str, Any]) -> str:
    if len(record) == 1:
        return next(iter(record))
    return next((field for field in USUAL_TEXT_FIELDS if _lookup(record, field)), "text")


def _lookup(record: Any, field: str) -> Any:
    """A field's value, whatever the key's case. `meta.title` looks inside `meta`."""
    if not isinstance(record, dict):
        return None
    if field in record:
        return record[field]
    for key, value in record.items():
        if column_key(key) == column_key(field):
            return value
    outer, dot, inner = field.partition(".")
    return _lookup(_lookup(record, outer), inner) if dot else None


def _is_sentences(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(sentence, str) for sentence in value)


def _source_text(value: Any) -> str:
    if _is_sentences(value):
        value = " ".join(value)
    is_text = isinstance(value, str | int | float) and value == value  # pandas writes NaN for an empty cell
    return _NOT_TEXT.sub("", str(value)).strip() if is_text else ""
