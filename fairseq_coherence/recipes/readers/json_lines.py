"""JSON Lines: one record a line."""

import json
import re
from collections.abc import Iterable, Iterator

from fairseq_coherence.files.skips import BadRecord
from fairseq_coherence.files.text import MAX_RECORD, TOO_LONG, split_lines
from fairseq_coherence.recipes.readers import json_document
from fairseq_coherence.recipes.readers.base import Reading
from fairseq_coherence.recipes.recipe import Recipe

# Comments and code fences come along when JSON is copied from somewhere.
COMMENT = re.compile(r"^[ \t]*(?://|#|```).*|/\*[^*]*\*/|<!--|-->|<!\[CDATA\[|\]\]>", re.MULTILINE)


def recognises(head: str) -> bool:
    lines = [line.strip() for line in COMMENT.sub("", head).split("\n")[:-1] if line.strip()]
    if not lines or lines[0].endswith("["):
        return False
    first_is_whole = re.fullmatch(r"\{.*\},?", lines[0]) and lines[0].count("{") == lines[0].count("}")
    whole = sum(line.startswith("{") and line.endswith("}") for line in lines)
    return bool(first_is_whole) or 2 * whole >= len(lines)


def read(pieces: Iterable[str], reading: Reading) -> Iterator[Recipe]:
    for number, line in enumerate(split_lines(pieces), start=1):
        if len(line) > MAX_RECORD:
            reading.skip(number, BadRecord(TOO_LONG))
            continue
        try:
            value = json.loads(line, strict=False)
        except (ValueError, RecursionError):
            value = None
        if isinstance(value, dict | list):
            yield from json_document.recipes_in(value, reading, number)
        elif line.strip():  # slower, but it takes comments, spare commas and two records on a line
            yield from json_document.read_fragment(line.rstrip(", \t"), reading, number)
