"""The Now You're Cooking corpus as Kiddon et al. 2016 laid it out, with one tokenised step a line."""

import re
from collections.abc import Iterable, Iterator

from fairseq_coherence.files.skips import BadRecord
from fairseq_coherence.files.text import MAX_RECORD, TOO_LONG, split_lines
from fairseq_coherence.recipes.readers.base import Reading, make_recipe
from fairseq_coherence.recipes.recipe import Recipe

_KEY = re.compile(r"[ \t]*(title|categories|servings|ingredients)[ \t]*:(.*)", re.IGNORECASE)
_HEADER = re.compile(
    r"^[ \t]*title *:.*\s*(?:\b(?:categories|servings) *:.*\s*){0,2}\bingredients *:", re.I | re.M
)
_OTHER_LAYOUT = re.compile(r"^ *(?:(?:directions|instructions|method|steps) *:|[-*] )", re.I | re.M)
# A step may well begin "end with a layer of cheese".
_END = re.compile(r"END(?:\b|_|RECIPE)|(?i:end(?:[ _]?recipe)?)\s*$")
_TRIPLE = re.compile(r"-?[\d.]+_-?[\d.]+_-?[\d.]+")


def recognises(head: str) -> bool:
    """Notes and YAML have a title and ingredients too, so a mark of this corpus must be there as well."""
    if not _HEADER.search(head):
        return False
    lines = head.split("\n")
    if any(_END.match(line) for line in lines):
        return True
    tabs = any("\t" in key[2].strip() for line in lines if (key := _KEY.match(line)))
    return (tabs or any(line.endswith(" .") for line in lines)) and not _OTHER_LAYOUT.search(head)


def read(pieces: Iterable[str], reading: Reading) -> Iterator[Recipe]:
    lines: list[str] = []
    start, length, titled = 0, 0, False
    for number, line in enumerate(split_lines(pieces), start=1):
        key = _KEY.match(line)
        is_title = bool(key and key[1].lower() == "title")
        if start and (_END.match(line) or (is_title and titled)):
            yield from reading.attempt(start, _parse, lines, length)
            lines, start, length, titled = [], 0, 0, False
        if key or start:
            start, length, titled = start or number, length + len(line) + 1, titled or is_title
            if length <= MAX_RECORD:
                lines.append(line)
    if start:
        yield from reading.attempt(start, _parse, lines, length)


def _parse(lines: list[str], length: int) -> Recipe:
    if length > MAX_RECORD:
        raise BadRecord(TOO_LONG)
    fields: dict[str, str] = {}
    steps = []
    for line in lines:
        key = _KEY.match(line)
        if key and key[1].lower() not in fields:
            fields[key[1].lower()] = key[2]
        elif not all(_TRIPLE.fullmatch(token) for token in line.split()):
            steps.append(line)
    return make_recipe(fields.get("title", ""), fields.get("ingredients", "").split("\t"), steps)
