"""The schema.org JSON-LD inside saved web pages."""

import re
from collections.abc import Iterable, Iterator

from fairseq_coherence.files.cursor import Cursor
from fairseq_coherence.files.text import MAX_RECORD, TOO_LONG
from fairseq_coherence.recipes.readers import json_document
from fairseq_coherence.recipes.readers.base import BadRecord, Reading
from fairseq_coherence.recipes.recipe import Recipe

SCRIPT = re.compile(r"<script\b[^<>]{0,900}?ld(?:\+|&#\w{1,5};)json[^<>]{0,900}>", re.IGNORECASE)
_SCRIPT_END = re.compile(r"</script", re.IGNORECASE)
_PAGE = re.compile(r"<!doctype html|<html\b|<head\b|<body\b", re.IGNORECASE)


def recognises(head: str) -> bool:
    return bool(_PAGE.search(head) or SCRIPT.search(head))


def read(pieces: Iterable[str], reading: Reading) -> Iterator[Recipe]:
    cursor = Cursor(pieces)
    while tag := cursor.seek(SCRIPT)[1]:
        cursor.advance(len(tag))
        line = cursor.line
        script, _ = cursor.seek(_SCRIPT_END, keep=MAX_RECORD + 1)
        if len(script) > MAX_RECORD:
            reading.skip(line, BadRecord(TOO_LONG))
        elif "recipe" in script.lower():  # other scripts may be broken without harm
            yield from json_document.read([script], reading, line)
