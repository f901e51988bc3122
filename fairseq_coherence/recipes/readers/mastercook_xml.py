"""MasterCook's XML export (.mx2).

Each recipe's element is cut out and parsed alone. MasterCook's own XML declaration is ill-formed, one bad
recipe must not stop the rest, and a parser that never sees the DOCTYPE has no entities to expand.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import fromstring

from fairseq_coherence.files.json_stream import MAX_NESTING, TOO_DEEP
from fairseq_coherence.files.skips import BadRecord
from fairseq_coherence.files.text import MAX_RECORD, TOO_LONG
from fairseq_coherence.recipes.readers.base import Reading, make_recipe
from fairseq_coherence.recipes.readers.mastercook import join_continuations
from fairseq_coherence.recipes.recipe import Recipe

_START = "<RcpE"
_END = re.compile(r"(</RcpE\s*>)")
_BARE_AMPERSAND = re.compile(r"&(?!#?\w+;)")
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_UNDEFINED_ENTITY = 11  # expat's code
_HEADINGS = ("S", "T")  # an ingredient row's code for a subtitle and for free text


def recognises(head: str) -> bool:
    return bool(re.search(r"<mx2\b|<!DOCTYPE mx2\b|<RcpE\b", head))


def read(pieces: Iterable[str], reading: Reading) -> Iterator[Recipe]:
    held, line = "", 1
    for piece in itertools.chain(pieces, [_START]):  # the last start closes the last recipe
        before, *elements = (held + piece).split(_START)
        *parts, held = [before, *(_START + element for element in elements)]
        for part in parts:
            if part.startswith(_START):
                yield from reading.attempt(line, _parse, "".join(_END.split(part, maxsplit=1)[:2]))
            line += part.count("\n")
        if len(held) > 2 * MAX_RECORD:  # enough of it stays to be refused as too long
            dropped = held[MAX_RECORD + 1 : -10]
            held = held[: MAX_RECORD + 1] + "\n" * dropped.count("\n") + held[-10:]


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
