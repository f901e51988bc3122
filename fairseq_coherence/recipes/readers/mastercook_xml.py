"""MasterCook's XML export (.mx2).

Each recipe's element is cut out and parsed alone. MasterCook's own XML declaration is ill-formed, one bad
recipe must not stop the rest, and a parser that never sees the DOCTYPE has no entities to expand.
"""

import re
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import fromstring

from fairseq_coherence.files.cursor import Cursor
from fairseq_coherence.files.text import MAX_RECORD, TOO_LONG
from fairseq_coherence.recipes.readers.base import MAX_NESTING, TOO_DEEP, BadRecord, Reading, make_recipe
from fairseq_coherence.recipes.readers.mastercook import join_continuations
from fairseq_coherence.recipes.recipe import Recipe

_START = re.compile(r"<RcpE\b")
_END = re.compile(r"</RcpE\s{0,20}>|<RcpE\b")
_BARE_AMPERSAND = re.compile(r"&(?!#?\w+;)")
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_UNDEFINED_ENTITY = 11  # expat's code
_HEADINGS = ("S", "T")  # an ingredient row's code for a subtitle and for free text


def recognises(head: str) -> bool:
    return bool(re.search(r"<mx2\b|<!DOCTYPE mx2\b|<RcpE\b", head))


def read(pieces: Iterable[str], reading: Reading) -> Iterator[Recipe]:
    cursor = Cursor(pieces)
    while start := cursor.seek(_START)[1]:
        line = cursor.line
        cursor.advance(len(start))
        inside, end = cursor.seek(_END, keep=MAX_RECORD)
        yield from reading.attempt(line, _parse, start + inside + end)


def _parse(xml: str) -> Recipe:
    if len(xml) > MAX_RECORD:
        raise BadRecord(TOO_LONG)
    try:
        recipe = fromstring(_BARE_AMPERSAND.sub("&amp;", _NOT_XML.sub("", xml)), forbid_dtd=True)
    except ParseError as error:
        entity = error.code == _UNDEFINED_ENTITY
        raise BadRecord("an XML entity, which is never expanded" if entity else "broken XML") from None
    level = [recipe]
    for _ in range(MAX_NESTING):
        level = [child for element in level for child in element]
    if level:
        raise BadRecord(TOO_DEEP)
    rows = [row for row in recipe.iter("IngR") if row.get("code") not in _HEADINGS]
    ingredients = join_continuations((bool(row.get("qty")), _ingredient(row)) for row in rows)
    return make_recipe(
        recipe.get("name", ""), ingredients, ("".join(it.itertext()) for it in recipe.iter("DirT"))
    )


def _ingredient(row: Element) -> str:
    """As the text export writes it."""
    preparation = row.findtext("IPrp", "").strip()
    parts = [row.get("qty"), row.get("unit"), row.get("name"), preparation and f"-- {preparation}"]
    return " ".join(" ".join(filter(None, parts)).split())
