"""Undo the ways in which one string holds a list or markup."""

import html
import re

_BREAKING_TAG = re.compile(r"</?(?:p|br|li|ol|ul|div|h\d)\b[^<>]*>", re.IGNORECASE)
_BLOCK_END = re.compile(r"</(?:p|li|ol|ul|div)>|<br\s*/>", re.IGNORECASE)
_TAG = re.compile(r"</?[a-zA-Z][^<>]*>")
_ENTITY = re.compile(r"&#?\w{1,8};")
_AMOUNT = re.compile(r"[\d¼-¾]")


def is_html(text: str) -> bool:
    return "<" in text and bool(_BLOCK_END.search(text))


def without_markup(text: str) -> str:
    for _ in range(2):  # pages often escape twice
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    return _TAG.sub("", _BREAKING_TAG.sub("\n", text))


def split_ingredients(text: str) -> list[str]:
    """The items of a string that holds all the ingredients."""
    for separator in (r"[\n\t]", r"\|", ";"):
        if re.search(separator, text.strip()):
            return re.split(separator, text)
    # A comma may also be part of an item: "1 onion, chopped".
    comma = r",\s+(?=[\d¼-¾])" if _AMOUNT.search(text) else ","
    return re.split(comma + r"(?![^()]{0,200}\))", text)


def split_joined(items: list[str]) -> list[str]:
    """Split those items of a list that hold several ingredients. One that is merely wrapped stays whole."""
    if len(items) > 1 and "".join(items).isprintable():
        return items
    found = []
    for item in items:
        lines = [line.strip() for line in item.splitlines() if line.strip()]
        wrapped = any(not re.search(r"[^\W\d¼-¾]", line) for line in lines)
        with_amounts = sum(bool(_AMOUNT.match(line)) for line in lines)
        if len(lines) > 1:
            found += lines if not wrapped and (len(items) == 1 or with_amounts > 1) else [item]
        elif len(items) == 1 and sum(bool(_AMOUNT.match(it.strip())) for it in split_ingredients(item)) > 2:
            found += split_ingredients(item)
        else:
            found.append(item)
    return found
