"""The schema.org recipes in saved web pages: JSON-LD, or else microdata."""

import dataclasses
import re
from collections.abc import Iterable, Iterator

from fairseq_coherence.files.skips import BadRecord, SkipLog
from fairseq_coherence.files.sources import UnreadableFile
from fairseq_coherence.files.text import MAX_RECORD, MAX_WHOLE_FILE, TOO_LONG
from fairseq_coherence.recipes.readers import json_document, microdata
from fairseq_coherence.recipes.readers.base import Reading
from fairseq_coherence.recipes.readers.fields import recipe_of
from fairseq_coherence.recipes.recipe import Recipe

SCRIPT = re.compile(r"<script\b[^<>]{0,900}?ld(?:\+|&#\w{1,5};)json[^<>]{0,900}>", re.IGNORECASE)
_SCRIPT_TEXT = re.compile(SCRIPT.pattern + r"(.*?)(?:</script|\Z)", re.IGNORECASE | re.DOTALL)
_PAGE = re.compile(r"<!doctype html|<html\b|<head\b|<body\b", re.IGNORECASE)


def recognises(head: str) -> bool:
    return bool(_PAGE.search(head) or SCRIPT.search(head) or microdata.RECIPE_TYPE.search(head))


def read(pieces: Iterable[str], reading: Reading) -> Iterator[Recipe]:
    page = ""
    for piece in pieces:
        if len(page := page + piece) > MAX_WHOLE_FILE:
            raise UnreadableFile(reading.name, f"longer than the limit of {MAX_WHOLE_FILE:,} characters")
    if microdata.RECIPE_TYPE.search(page):
        # A page may have both, and its JSON-LD may be no more than a title and a picture.
        trial = list(_from_json_ld(page, dataclasses.replace(reading, skipped=SkipLog())))
        if not any(recipe.ingredients for recipe in trial) and (items := microdata.recipe_items(page)):
            for line, item in items:
                yield from reading.attempt(line, recipe_of, item, reading.options)
            return
    yield from _from_json_ld(page, reading)


def _from_json_ld(page: str, reading: Reading) -> Iterator[Recipe]:
    line, counted = 1, 0
    for script in _SCRIPT_TEXT.finditer(page):
        line, counted = line + page.count("\n", counted, script.start(1)), script.start(1)
        if len(script[1]) > MAX_RECORD:
            reading.skip(line, BadRecord(TOO_LONG))
        elif "recipe" in script[1].lower():  # other scripts may be broken without harm
            yield from json_document.read_fragment(script[1], reading, line)
