"""Markdown with the recipe in its YAML front matter, as Chowdown and other static sites keep it."""

import re
from collections.abc import Iterable, Iterator

import yaml

from fairseq_coherence.files.json_stream import TOO_DEEP
from fairseq_coherence.files.skips import BadRecord
from fairseq_coherence.files.text import MAX_RECORD, TOO_LONG
from fairseq_coherence.recipes.options import ReadOptions
from fairseq_coherence.recipes.readers.base import Reading
from fairseq_coherence.recipes.readers.fields import recipe_of
from fairseq_coherence.recipes.recipe import Recipe

_FENCE = re.compile(r"^---[ \t]*$", re.MULTILINE)


def recognises(head: str) -> bool:
    return bool(re.match(r"\s*---[ \t]*\n\s*[\w#\"']", head))


def read(pieces: Iterable[str], reading: Reading) -> Iterator[Recipe]:
    text = ""
    for piece in pieces:
        if len(text := text + piece) > MAX_RECORD:
            break
    line = 1
    for block in _FENCE.split(text.replace("\xa0", " ")):  # prose lies between the blocks of joined files
        if re.search(r"^(?:title|name) *:", block, re.IGNORECASE | re.MULTILINE) or len(text) > MAX_RECORD:
            yield from reading.attempt(line, _parse, block, len(text), reading.options)
        line += block.count("\n")


def _parse(block: str, length: int, options: ReadOptions) -> Recipe:
    if length > MAX_RECORD:
        raise BadRecord(TOO_LONG)
    try:
        # A few aliases can stand for gigabytes.
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(block)):
            raise BadRecord("a YAML alias, which is never expanded")
        record = yaml.load(block, yaml.BaseLoader)  # builds nothing but strings, lists and dicts
    except yaml.YAMLError:
        record = None
    except RecursionError:
        raise BadRecord(TOO_DEEP) from None
    if not isinstance(record, dict):
        raise BadRecord("broken YAML")
    return recipe_of(record, options)
