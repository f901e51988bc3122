"""The one reader of texts, for every command: plain text, JSON, tables of any kind, and chat messages."""

import hashlib
import itertools
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fairseq_coherence.corpora.losses import NO_TEXT
from fairseq_coherence.corpora.plain_text import LAYOUTS, find_texts
from fairseq_coherence.corpora.tool_outputs import is_failed_request, next_answer, tool_fields
from fairseq_coherence.corpora.wrappers import are_whole_texts, unwrapped
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.layout import NO_LAYOUT, Layout
from fairseq_coherence.files.lists import as_list
from fairseq_coherence.files.records import OpenFile, Record, json_records, lookup, table_records
from fairseq_coherence.files.skips import BadRecord, SkipLog
from fairseq_coherence.files.sources import files_under
from fairseq_coherence.files.tables import column_key
from fairseq_coherence.files.text import MAX_RECORD, TOO_LONG
from fairseq_coherence.text import chat
from fairseq_coherence.text.folding import composed

logger = logging.getLogger(__name__)

FORMATS = (*LAYOUTS, "json", "table")
USUAL_TEXT_FIELDS = ("text", "sentences", "messages", "conversations", "conversation")
USUAL_PROMPT_FIELDS = ("prompt", *USUAL_TEXT_FIELDS)
_MEDIA = itertools.product(("image", "video", "audio"), ("", "_url", "_path"), ("", "s"))
CONTEXT_FIELDS = ("tools", "chat_template_kwargs", *map("".join, _MEDIA))  # parts of a prompt
_FIELDS_NAMED = 20
# JSON can hold, escaped, what reading a file drops: terminal colours and padding.
_NOT_TEXT = re.compile(r"\x1b\[[0-9;]*m|[\0\ufeff]")
_COLUMN_NAME = re.compile(r'"?(?:[^\W\d]\w*(?:[ .-]\w+){0,2})?"?')
_ROW_ID = re.compile(r'"?[A-Za-z_-]{0,12}\d+"?(?:\t|[,;](?!\s|\d{3}\b))')  # but not "1,000 men"
_LIST_END = re.compile(r"""["'}]\s*\]$""")


@dataclass(frozen=True)
class Document:
    """One text.

    Attributes:
        text: running text, or ready-made sentences
        place: its file and line, for messages
        row: its record's fields as they were read. A plain file has the one field `text`.
        prompt: the source as typed, or the whole conversation that the text answers, in OpenAI's shape
        answer: the text as typed, or its message
        is_line: whether it is a line of a plain file
    """

    text: str | list[str]
    source: str | None
    place: str
    row: Mapping[str, object] = field(default_factory=dict)
    layout: Layout = NO_LAYOUT
    prompt: str | list[chat.Message] | None = None
    answer: str | list[chat.Message] | None = None
    reference: str | None = None
    is_line: bool = False

    @property
    def running_text(self) -> str:
        return self.text if isinstance(self.text, str) else " ".join(self.text)

    @property
    def has_failed(self) -> bool:
        """Whether it is empty because the request for it failed."""
        return not self.text and is_failed_request(self.row)

    @property
    def context(self) -> dict[str, object]:
        """The row's tools and pictures."""
        return {name: self.row[name] for name in CONTEXT_FIELDS if name in self.row}

    @property
    def question(self) -> bytes | None:
        """What the answers to one question share: a digest of source, earlier turns, tools and pictures."""
        if not self.source:
            return None
        turns = self.prompt if isinstance(self.prompt, list) else None
        context = {name: value for name, value in self.context.items() if value}
        return hashlib.sha256(
            json.dumps([self.source, turns, context], sort_keys=True, default=repr).encode()
        ).digest()

    def column(self, name: str) -> Any:
        """A field of `row`, whatever its case, or None. A CSV's cells are strings."""
        self.layout.refuse_ambiguous(name, self.place)
        return lookup(self.row, name)


@dataclass(frozen=True)
class Fields:
    """The keys or columns to read.

    Attributes:
        text: several hold a sentence each, or a list of them
        are_prompts: whether the texts are prompts, so that of a conversation the user's turn is wanted
        keep_empty: whether a record that lacks its text or source is still given out, and not skipped
        blank_lines: whether a plain file's blank line is an empty text
    """

    text: Sequence[str] = ()
    source: str | None = None
    are_prompts: bool = False
    keep_empty: bool = False
    blank_lines: bool = False

    @property
    def usual(self) -> Sequence[str]:
        return USUAL_PROMPT_FIELDS if self.are_prompts else USUAL_TEXT_FIELDS


def read_documents(path: str, fields: Fields, format: str | None, skipped: SkipLog) -> Iterator[Document]:
    """Each document of a file, or of a folder's files, as a stream.

    Args:
        format: one of FORMATS. With None, the file's start, its name and `fields` decide.
    """
    for file in files_under(path):
        if file != path and os.path.isfile(file) and not os.path.getsize(file):
            skipped.add(NO_TEXT, file, fault=False)
        else:
            yield from documents_in(OpenFile.at(file), fields, format, skipped)


def documents_in(file: OpenFile, fields: Fields, format: str | None, skipped: SkipLog) -> Iterator[Document]:
    """`read_documents`, for one file that is open."""
    if file.records is not None:
        if format not in (None, "json", "table"):
            raise UserError(f"{file.name} is Parquet: leave out --format {format}")
        return _documents(file.records, fields, file.name, skipped)
    is_workbook = file.sheet is not None
    if is_workbook and format not in (None, "table"):
        raise UserError(f"{file.name} is a workbook: leave out --format {format}")
    if not (is_workbook or file.head.strip()):
        raise UserError(f"{file.name} is empty")
    has_named_fields = bool(fields.text or fields.source)
    if is_workbook:
        format = "table"
    elif format is None and file.is_json:
        format = "json"
    elif format is None and (has_named_fields or file.suffix in ("csv", "tsv") or _is_table(file)):
        format = "table"

    if format == "json":
        records = unwrapped(json_records(file, skipped), fields.text or fields.usual, bool(fields.text))
        return _documents(records, fields, file.name, skipped)
    if format == "table":
        return _documents(_rows(file, fields, skipped), fields, file.name, skipped, is_table=True)
    if has_named_fields:
        raise UserError(f"--format {format} has no fields: leave out --text-field and --source-field")
    return _plain_documents(file, format, fields.blank_lines, skipped)


def _plain_documents(
    file: OpenFile, layout: str | None, blank_lines: bool, skipped: SkipLog
) -> Iterator[Document]:
    for text, line, is_line in find_texts(file, layout, blank_lines):
        place = f"{file.name}, line {line}"
        if len(text) > MAX_RECORD:
            skipped.add(TOO_LONG, place)
        else:
            yield Document(text, None, place, {"text": text}, is_line=is_line)


def _is_table(file: OpenFile) -> bool:
    """Whether a file with another name, such as a pipe, has a header or ids that would be read as text."""
    lines = [line for line in file.head.split("\n") if line.strip()]
    rows_with_ids = sum(_ROW_ID.match(line) is not None for line in lines)
    return _has_header(file) or rows_with_ids >= max(2, len(lines) / 2)


def _has_header(file: OpenFile) -> bool:
    """Whether it starts as a table does: `id,answer`."""
    first = file.first_line
    for separator in ",;\t":
        names = first.split(separator)
        if len(set(names)) < max(2, len(names)) or not all(map(_COLUMN_NAME.fullmatch, names)):
            continue
        # Phrases between tabs may also be sentences to sort.
        if separator != "\t" or " " not in first or {"id", "text"} & set(map(column_key, names)):
            return True
    return False


def _rows(file: OpenFile, fields: Fields, skipped: SkipLog) -> Iterator[Record]:
    named = [*fields.text, *filter(None, [fields.source])]

    def is_header(columns: list[str]) -> bool:
        has_text = bool(fields.text) or any(usual in columns for usual in fields.usual)
        return has_text and all(column_key(name) in columns for name in named)

    if fields.text:
        expected = f"{', '.join(map(repr, named))}, from --text-field and --source-field"
    else:
        source = f", and {fields.source!r}, from --source-field" if fields.source else ""
        expected = (
            f"a column 'text', or one named by --text-field{source}. For one text a line, pass --format text"
        )
    return table_records(file, is_header, expected, skipped)


def _documents(
    records: Iterable[Record], fields: Fields, name: str, skipped: SkipLog, is_table: bool = False
) -> Iterator[Document]:
    keys: dict[str, None] = {}
    held: list[Document] = []  # until a whole record shows that the fields are named rightly
    found = False
    for value, place, layout in records:
        row = value if isinstance(value, dict) else {"text": value}
        document, fault = _document(Record(row, place, layout), fields, is_table, skipped)
        if not found and not fault:
            _warn_of_whole_texts(document, fields)
        if not found:
            keys.update(dict.fromkeys(itertools.islice(row, _FIELDS_NAMED - len(keys))))
        found = found or not fault
        if fault:
            skipped.add(fault, place, kept=fields.keep_empty and not skipped.strict)
        if fields.keep_empty or not fault:
            held.append(document)
        if found:
            yield from held
            held.clear()
    if keys and not found:
        wanted = " ".join(f"--text-field {each}" for each in fields.text) or "a text (give --text-field)"
        wanted += f" and --source-field {fields.source}" if fields.source else ""
        raise UserError(f"{name}: no record has {wanted}. Its fields are {', '.join(map(repr, keys))}")


def _warn_of_whole_texts(document: Document, fields: Fields) -> None:
    if len(fields.text) == 1 and isinstance(document.text, list) and are_whole_texts(document.text):
        logger.warning(
            f"{document.place}: each item of {fields.text[0]} is read as one sentence, though most hold "
            f"several. If each is a text, name one, as in --text-field {fields.text[0]}.0"
        )


def _document(record: Record, fields: Fields, is_table: bool, skipped: SkipLog) -> tuple[Document, str]:
    """The row's document, which is empty where the row lacks a part, and what it lacks."""
    row, place, layout = record

    def value_of(name: str) -> Any:
        layout.refuse_ambiguous(name, place)
        value = lookup(row, name)
        value = _cell_value("" if value is None else str(value)) if is_table else value
        return [value] if isinstance(value, dict) and chat.has_roles([value]) else value

    usual = None if fields.text else _usual_text_field(row, fields)
    tool = None if fields.text or usual or fields.are_prompts else tool_fields(row)
    names = fields.text or [tool.text if tool else usual or "text"]
    if tool and (second := next_answer(row, tool.text)):
        skipped.add(f"only the first answer is read. --text-field {second} reads the next", place, kept=True)
    values = list(map(value_of, names))
    while len(names) == 1 and names[0] != "sentences" and _is_one_answer(values[0]):
        values = values[0]

    prompt = value_of(tool.source) if tool and tool.source else None
    source, answer, fault = _source_text(prompt), values[0] if len(values) == 1 else None, ""
    if chat.has_roles(answer):
        source, said = chat.source_and_answer(values[0])
        prompt, answer = chat.prompt_and_answer(values[0])
        values = [source if fields.are_prompts else said]
    elif not isinstance(answer, str):
        answer = None
    if fields.source:
        given = value_of(fields.source)
        if chat.has_roles(given):
            prompt = chat.as_openai(given)
        elif not chat.is_chat(prompt):
            prompt = given
        if not (source := _source_text(given)):
            fault = "nothing in --source-field"
    if not all(isinstance(value, str) or _is_sentences(value) for value in values):
        values, fault = [""], "no text or list of sentences in --text-field"

    parts = (part for value in values for part in ([value] if isinstance(value, str) else value))
    sentences = [_cleaned(part.strip() if is_table else part) for part in parts]
    is_running_text = len(values) == 1 and isinstance(values[0], str)
    text = sentences[0] if is_running_text else list(filter(str.strip, sentences))
    prompt = prompt if isinstance(prompt, str) or chat.is_chat(prompt) else None
    return Document(text, source or None, place, row, layout, prompt, answer or None), fault


def _is_one_answer(value: object) -> bool:
    """As in `["..."]` and `[["..."]]`, which tools write where there could be more."""
    return isinstance(value, list) and len(value) == 1 and isinstance(value[0], str | list)


def _cell_value(cell: str) -> object:
    """A cell's text, or the list of sentences or messages that it spells. A broken list gives None."""
    try:
        return as_list(cell)
    except BadRecord:
        return None if _LIST_END.search(cell.rstrip()) else cell  # prose may open with a bracket too


def _usual_text_field(row: Mapping[str, object], fields: Fields) -> str | None:
    if len(row) == 1 and not tool_fields(row):
        return next(iter(row))
    present = [name for name in fields.usual if lookup(row, name) is not None]
    return next((name for name in present if lookup(row, name)), present[0] if present else None)


def _is_sentences(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(sentence, str) for sentence in value)


def _source_text(value: object) -> str:
    if _is_sentences(value) or chat.has_roles(value):
        value = chat.content_of(value, "user")
    is_text = isinstance(value, str | int | float) and value == value  # pandas writes NaN for an empty cell
    return _cleaned(str(value)).strip() if is_text else ""


def _cleaned(typed: str) -> str:
    """What a plain file would give. The row keeps the field as typed."""
    return composed(_NOT_TEXT.sub("", typed).replace("\r\n", "\n"))
