"""JSON Lines: one record a line."""

from collections.abc import Iterable, Iterator

from fairseq_coherence.files.text import MAX_RECORD, TOO_LONG, split_lines
from fairseq_coherence.recipes.readers import json_document
from fairseq_coherence.recipes.readers.base import BadRecord, Reading
from fairseq_coherence.recipes.recipe import Recipe


def recognises(head: str) -> bool:
    lines = [line.strip() for line in json_document.ASIDE.sub("", head).split("\n")[:-1] if line.strip()]
    whole = sum(line.startswith("{") and line.endswith("}") for line in lines)
    return len(lines) > 1 and 2 * whole >= len(lines) and not lines[0].endswith("[")


def read(pieces: Iterable[str], reading: Reading) -> Iterator[Recipe]:
    for number, line in enumerate(split_lines(pieces), start=1):
        if len(line) > MAX_RECORD:
            reading.skip(number, BadRecord(TOO_LONG))
        elif line.strip():
            yield from json_document.read([line], reading, number)
