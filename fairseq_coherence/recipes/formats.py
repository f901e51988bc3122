"""Tell recipe formats apart by the start of a file."""

import codecs
import contextlib
import re
from collections.abc import Callable, Iterable, Iterator

from fairseq_coherence.recipes.options import ReadOptions
from fairseq_coherence.recipes.readers import (
    front_matter,
    json_document,
    json_lines,
    kiddon,
    mastercook_xml,
    mealmaster,
    table,
    text_archive,
    web_page,
)
from fairseq_coherence.recipes.readers.base import Reading
from fairseq_coherence.recipes.recipe import Recipe

HEAD_CHARACTERS = 200_000
READERS: dict[str, Callable[[Iterable[str], Reading], Iterator[Recipe]]] = {
    "jsonl": json_lines.read,
    "json": json_document.read,
    "html": web_page.read,
    "csv": table.read,
    "mealmaster": text_archive.read,
    "mxp": text_archive.read,
    "mx2": mastercook_xml.read,
    "kiddon": kiddon.read,
    "markdown": front_matter.read,
}
# Users may name a format by its source too.
OTHER_NAMES = {"recipe1m": "json", "jsonld": "json", "tsv": "csv", "recipenlg": "csv", "foodcom": "csv"}
OTHER_NAMES["parquet"] = "jsonl"  # its rows are read as JSON Lines
FORMATS = (*READERS, *OTHER_NAMES)

_JSON_START = re.compile(r"""[\s\[]*(?:\{\s*(?:["'}]|$)|\]\s*$)""")
_JSON_LATER = re.compile(r'^[ \t\[]*\{\s{0,99}"', re.MULTILINE)
_DECLARATION = re.compile(r"<(?:\?xml|meta)\b[^>]{0,200}?(?:encoding|charset)=[\"']?([\w-]+)", re.IGNORECASE)


def legacy_encoding(start: str) -> Callable[[bytes], str] | None:
    """What the format itself says of lines that are not UTF-8: a page or XML file may declare an encoding."""
    if declared := _DECLARATION.search(start):
        with contextlib.suppress(LookupError):
            name = codecs.lookup(declared[1]).name
            # Windows programs call their own code page ISO-8859-1.
            if (
                name.startswith(("cp", "iso8859", "koi8", "shift", "euc", "gb", "big5"))
                and name != "iso8859-1"
            ):
                return lambda line: name
    return mealmaster.code_page if mealmaster.BANNER.search(start) else None


def detect_format(head: str, options: ReadOptions) -> str | None:
    """Formats that can hold one another's marks, in a string or a cell, are tried first."""
    as_json = "jsonl" if json_lines.recognises(head) else "json"
    if _JSON_START.match(json_lines.COMMENT.sub("", head)):
        return as_json
    if front_matter.recognises(head):
        return "markdown"
    if table.has_header(head, options):
        return "csv"
    if mastercook_xml.recognises(head):
        return "mx2"
    if web_page.SCRIPT.search(head):
        return "html"
    if text_archive.recognises(head):
        return "mealmaster"
    if web_page.recognises(head):
        return "html"
    if kiddon.recognises(head):
        return "kiddon"
    if _JSON_LATER.search(head) or head.lstrip().startswith(("{", "[")):  # with a broken start
        return as_json
    return "csv" if table.resembles(head, options) else None
