"""Read documents from plain text, JSON Lines, a JSON list or a table."""

import ast
import itertools
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.sources import display_name
from fairseq_coherence.files.tables import Table, column_key
from fairseq_coherence.files.text import MAX_WHOLE_FILE, read_lines

FORMATS = ("text", "json", "table")
USUAL_TEXT_FIELDS = ("text", "sentences")
_JSON_START = re.compile(r'\s*(?:\[\s*)?(?:\{\s*"(?:[^"\\]|\\.)*"\s*:|[\[{]\s*$|\[\s*".*"\s*\][\s\]]*$)')
_TABLE_NAME = re.compile(r"\.[ct]sv(\.\w{2,3})?$", re.IGNORECASE)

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
    lines: Iterator[tuple[int, str]] = enumerate(read_lines(path), start=1)
    first = next((numbered for numbered in lines if numbered[1].strip()), None)
    if first is None:
        raise UserError(f"{name} is empty")
    lines = itertools.chain(((number, "") for number in range(1, first[0])), [first], lines)
    named = bool(fields.text or fields.source)
    if format is None:
        is_table = named or _TABLE_NAME.search(name)
        format = "json" if _JSON_START.match(first[1]) else "table" if is_table else "text"
    if format == "text":
        if named:
            raise UserError("--format text has no fields: leave out --text-field and --source-field")
        return (Document(line, None, f"{name}, line {number}") for number, line in lines)
    if format == "json":
        return _documents(_json_records(name, lines, skipped), fields, name, skipped)
    return _documents(_table_records(name, lines, fields, skipped), fields, name, skipped)


def _json_records(name: str, lines: Lines, skipped: SkipLog) -> Iterator[tuple[Any, str]]:
    filled = ((number, line) for number, line in lines if line.strip())
    first = next(filled)
    filled = itertools.chain([first], filled)
    if re.match(r"\s*(?:\{\s*$|\[\s*(?:[\[{]|$))", first[1]):  # one document, not one a line
        whole = _json_document(name, filled)
        for number, record in enumerate(whole if isinstance(whole, list) else [whole], start=1):
            yield record, f"{name}, record {number}"
        return
    for number, line in filled:
        try:
            yield json.loads(line), f"{name}, line {number}"
        except (ValueError, RecursionError):
            skipped.add("not valid JSON", f"{name}, line {number}")


def _json_document(name: str, lines: Lines) -> Any:
    numbers, texts, length = [], [], 0
    for number, line in lines:
        numbers.append(number)
        texts.append(line)
        length += len(line)
        if length > MAX_WHOLE_FILE:
            raise UserError(f"{name}: over {MAX_WHOLE_FILE:,} characters in one JSON list. Use JSON Lines")
    try:
        return json.loads("\n".join(texts))
    except json.JSONDecodeError as error:
        raise UserError(f"{name}, line {numbers[error.lineno - 1]}: not valid JSON ({error.msg})") from None
    except RecursionError:
        raise UserError(f"{name}: the JSON is nested too deeply") from None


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
    """A cell's text, or the list that it spells in JSON or in Python, as pandas writes one."""
    if cell.startswith("[") and cell.endswith("]"):
        for parse in (json.loads, ast.literal_eval):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # about unknown escapes
                    value = parse(cell)
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
            if _is_sentences(value):
                return value
    return cell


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
            sentences = [part for value in values for part in ([value] if isinstance(value, str) else value)]
            yield Document(values[0] if len(values) == 1 else sentences, source, place)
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
        return " ".join(value).strip()
    return str(value).strip() if isinstance(value, str | int | float) else ""
