"""Find the records of a JSON file that is not a plain list of them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from fairseq_coherence.corpora.tool_outputs import tool_fields
from fairseq_coherence.files.records import Record, lookup
from fairseq_coherence.text import chat
from fairseq_coherence.text.splitting import split_text

_ITEMS_SAMPLED = 50


def unwrapped(records: Iterable[Record], text_fields: Sequence[str], is_named: bool) -> Iterator[Record]:
    """The records inside each wrapper, and all others as they are.

    `{"data": [...]}` is a wrapper. So is a file's only object, if it holds columns or records by their ids.

    Args:
        text_fields: the names under which a record may have its text
        is_named: whether the user chose them
    """
    names = [name.partition(".")[0] for name in text_fields]
    records = iter(records)
    first_two = list(itertools.islice(records, 2))
    for record in itertools.chain(first_two, records):
        items = None
        if isinstance(record.value, dict) and record.value:
            items = None if tool_fields(record.value) and not is_named else _listed(record.value, names)
            if items is None and len(first_two) == 1:
                items = _by_id(record.value, names) or _from_columns(record.value, names)
        if items is None:
            yield record
        else:
            yield from (Record(item, f"{record.place}, item {place}") for place, item in enumerate(items, 1))


def _text_of(value: object, names: Sequence[str]) -> Any:
    return next((text for name in names if (text := lookup(value, name)) is not None), None)


def _listed(wrapper: dict[str, Any], names: Sequence[str]) -> list[object] | None:
    if _text_of(wrapper, names) is not None:
        return None
    lists = [name for name, each in wrapper.items() if chat.is_chat(each) and not chat.has_roles(each)]
    if len(lists) != 1:
        return None
    # Each item keeps the fields around it, such as the id of the question that it answers.
    around = {name: value for name, value in wrapper.items() if name != lists[0]}
    return [
        {f"outer_{name}" if name in item else name: value for name, value in around.items()} | item
        for item in wrapper[lists[0]]
    ]


def _by_id(wrapper: dict[str, Any], names: Sequence[str]) -> list[object] | None:
    """From `{"a7": {"text": ...}, ...}`. The key becomes a column, so that the rows can be joined."""
    if _text_of(wrapper, names) is not None or not all(isinstance(each, dict) for each in wrapper.values()):
        return None
    if all(_text_of(each, names) is None for each in wrapper.values()):
        return None
    return [{"key": key, **each} for key, each in wrapper.items()]


def _from_columns(columns: dict[str, Any], names: Sequence[str]) -> list[object] | None:
    """From pandas' `{"text": {"0": ..., "1": ...}}`, or from `{"id": [...], "text": [...]}`."""
    if all(isinstance(column, dict) for column in columns.values()):
        labels = next(iter(columns.values())).keys()
        if not labels or not all(map(str.isdecimal, labels)):
            return None
        if any(column.keys() != labels for column in columns.values()):
            return None
        return [{name: column[label] for name, column in columns.items()} for label in labels]

    if not all(isinstance(column, list) for column in columns.values()):
        return None
    if len(set(map(len, columns.values()))) > 1:
        return None
    texts = _text_of(columns, names)
    if len(columns) == 1:  # {"text": [...]} is one text's sentences, but {"stories": [...]} need not be
        texts = next(iter(columns.values())) if texts is None else None
    if not texts or not are_whole_texts(texts):
        return None
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def are_whole_texts(items: Sequence[object]) -> bool:
    """Whether most are longer than a sentence."""
    sample = items[:_ITEMS_SAMPLED]
    longer = sum(
        isinstance(item, list) or (isinstance(item, str) and len(split_text(item)) > 1) for item in sample
    )
    return 2 * longer > len(sample)
