"""JSON of any layout: an array (Recipe1M), records inside a wrapper, columns, and schema.org's JSON-LD."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from fairseq_coherence.files.json_stream import MAX_NESTING, BrokenJson, json_values
from fairseq_coherence.files.skips import BadRecord
from fairseq_coherence.files.sources import UnreadableFile
from fairseq_coherence.recipes.options import ReadOptions
from fairseq_coherence.recipes.readers.base import Reading
from fairseq_coherence.recipes.readers.fields import compact, find_fields, has_field, recipe_of, text_keys
from fairseq_coherence.recipes.recipe import Recipe

# Under these keys, objects with a name and steps are parts of one recipe.
_PARTS = {"sections", "parts", "components", "stages", "groups", "subrecipes"}


def read(pieces: Iterable[str], reading: Reading, line: int = 1) -> Iterator[Recipe]:
    """Broken JSON ends the file, since nothing says where the next record starts."""
    try:
        for value, whole in json_values(pieces, line, lambda value: is_record(value, reading.options)):
            if whole or isinstance(value, list) or _records(value, reading.options):
                yield from recipes_in(value, reading, line)
    except BrokenJson as fault:
        raise UnreadableFile(f"{reading.name}, line {fault.line}", fault.reason) from None


def read_fragment(text: str, reading: Reading, line: int) -> Iterator[Recipe]:
    """One line's or one script's JSON, which is skipped and counted if it is broken."""
    try:
        values = [value for value, _ in json_values([text], line, lambda value: False)]
    except BrokenJson as fault:
        reading.skip(line, fault)
    else:
        for value in values:
            yield from recipes_in(value, reading, line)


def recipes_in(value: Any, reading: Reading, line: int) -> Iterator[Recipe]:
    """The recipes of a parsed value. If it has none, its objects are reported with their keys."""
    records = _records(value, reading.options)
    for record in records or filter(_is_untyped, value if isinstance(value, list) else [value]):
        options, start = reading.options, getattr(record, "line", line)
        if "@type" not in record and len(keys := _text_keys(record, options)) == 1:
            options = dataclasses.replace(options, instructions_column=keys[0])
            reading.note_text_key(keys[0])
        yield from reading.attempt(start, parse_record, record, options)


def is_record(value: Any, options: ReadOptions) -> bool:
    """Whether this object stands for one recipe, good or bad, rather than holding some."""
    if not isinstance(value, dict):
        return False
    if "@type" in value:
        kinds = value["@type"] if isinstance(value["@type"], list) else [value["@type"]]
        return any(isinstance(kind, str) and kind.lower().endswith("recipe") for kind in kinds)
    fields = find_fields(tuple(value), options)
    return "instructions" in fields or "ingredients" in fields


def parse_record(record: dict[str, Any], options: ReadOptions) -> Recipe:
    return recipe_of(record, options, markup="@type" in record)


def _text_keys(record: dict[str, Any], options: ReadOptions) -> list[str]:
    try:
        return text_keys([record], options)
    except BadRecord:
        return []


def _is_untyped(value: Any) -> bool:
    """JSON-LD describes other things beside recipes, and says so."""
    return isinstance(value, dict) and not {"@type", "@graph", "@id"} & value.keys()


def _records(value: Any, options: ReadOptions, depth: int = 0) -> list[dict[str, Any]]:
    """The objects in a value that stand for recipes, good or bad."""
    if depth > MAX_NESTING or not isinstance(value, dict | list):
        return []
    if isinstance(value, list):
        found = [_records(item, options, depth + 1) for item in value]
        if not any(is_record(item, options) for item in value):
            return [record for records in found for record in records]
        # An object among recipes is a bad one, and is to be counted.
        found = [records or [it] * _is_untyped(it) for records, it in zip(found, value, strict=True)]
        return [record for records in found for record in records]
    fields = find_fields(tuple(value), options)
    if is_record(value, options) if "@type" in value else {"title", "instructions"} <= fields.keys():
        return _rows(value, fields) or [value]
    others = (child for key, child in value.items() if key not in fields.values() or compact(key) == "recipe")
    inner = [record for child in others for record in _records(child, options, depth + 1)]
    if not _is_untyped(value):
        return inner
    if inner and has_field(value, "title", options):  # the title is out here, and the rest is further in
        parts = [part for key, child in value.items() if compact(key) in _PARTS for part in _listed(child)]
        if any(is_record(it, options) for it in parts) or not any(_is_whole(it, options) for it in inner):
            return [value] if has_field(value, "instructions", options) else inner
    return [value] if is_record(value, options) and not any(_is_whole(it, options) for it in inner) else inner


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _is_whole(record: dict[str, Any], options: ReadOptions) -> bool:
    fields = find_fields(tuple(record), options)
    return "title" in fields and "instructions" in fields


def _rows(table: dict[str, Any], fields: dict[str, str]) -> list[dict[str, Any]]:
    """The records of an object that holds a column under each key, as pandas and Hugging Face write one."""
    if "@type" in table or not isinstance(titles := table[fields["title"]], list | dict) or len(titles) < 2:
        return []
    columns = {key: dict(enumerate(it)) if isinstance(it, list) else it for key, it in table.items()}
    index = columns[fields["title"]].keys()
    columns = {key: it for key, it in columns.items() if isinstance(it, dict) and it.keys() == index}
    rows = [{key: column[row] for key, column in columns.items()} for row in index]
    return rows if fields["instructions"] in columns else []
