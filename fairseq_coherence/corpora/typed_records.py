"""The sources and texts, as typed, in a prepared corpus's SPLIT.jsonl."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from fairseq_coherence.errors import UserError
from fairseq_coherence.text.listed_source import INGREDIENT_END, TITLE_END

_NO_MARKS = str.maketrans({TITLE_END: ",", INGREDIENT_END: ","})


def typed_records(lines: Iterable[str], name: object) -> Iterator[tuple[str, str | list[str]]]:
    """Each record's source, which may be empty, and its text: running, or a list of sentences."""
    for number, line in enumerate(lines, start=1):
        try:
            yield _source_and_text(json.loads(line))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError(f"{name}, line {number} is no record of a prepared corpus") from None


def _source_and_text(record: dict[str, Any]) -> tuple[str, str | list[str]]:
    if "instructions" not in record:
        return record.get("source") or "", record["sentences"] if "sentences" in record else record["text"]
    title, *ingredients = (
        phrase.translate(_NO_MARKS) for phrase in (record["title"], *record["ingredients"])
    )
    return f"{title} {TITLE_END} " + f" {INGREDIENT_END} ".join(ingredients), record["instructions"]
