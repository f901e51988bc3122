"""Read the microdata (`itemscope`, `itemprop`) of a page's recipes into records like those of JSON-LD."""

import re
from typing import Any

import lxml.etree
import lxml.html

RECIPE_TYPE = re.compile(r"itemtype\s*=\s*[\"']?[^\"'<>]{0,99}/Recipe\b", re.IGNORECASE)
_BLOCKS = ("p", "br", "li", "div", "tr", "ol", "ul", "section", "dd", "dt")
_NOT_TEXT = ("script", "style", "button", "noscript", "figure", "svg")
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")


def recipe_items(page: str) -> list[tuple[int, dict[str, Any]]]:
    """The line and the properties of each item of the type Recipe."""
    root = lxml.etree.fromstring(page.encode(), lxml.html.HTMLParser(encoding="utf-8", remove_comments=True))
    items = [] if root is None else root.xpath("//*[@itemtype]")
    recipes = (item for item in items if item.get("itemtype").strip("/ ").lower().endswith("/recipe"))
    return [(recipe.sourceline or 1, _properties(recipe)) for recipe in recipes]


def _properties(item: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    pending = list(reversed(item))
    while pending:
        element = pending.pop()
        is_item = "itemscope" in element.attrib or "itemtype" in element.attrib
        for name in element.get("itemprop", "").split():
            value = (is_item and _properties(element)) or element.get("content") or _text(element, name)
            found.setdefault(name, []).append(value)
        # An inner item, such as the author, owns the properties inside it.
        pending += [] if is_item else reversed(element)
    return {name: values[0] if name == "name" else values for name, values in found.items()}


def _text(element: Any, name: str) -> str:
    """The text as a browser lays it out: a line for each block, without the headings of its parts."""

    def laid_out(node: Any) -> str:
        hidden = node.tag in _NOT_TEXT or (node.tag in _HEADINGS and name != "name")
        if node is not element and hidden:
            return "\n" if node.tag in _HEADINGS else ""
        inside = _spaced(node.text) + "".join(laid_out(child) + _spaced(child.tail) for child in node)
        return f"\n{inside}\n" if node.tag in _BLOCKS else f" {inside} " if node.tag == "td" else inside

    return re.sub(" +", " ", laid_out(element)).strip()


def _spaced(text: str | None) -> str:
    return re.sub(r"\s+", " ", text or "")
