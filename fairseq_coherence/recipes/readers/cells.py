"""Undo the ways in which one string holds a list or markup."""

import ast
import functools
import html
import json
import re
import warnings
from typing import Any

from fairseq_coherence.recipes.readers.base import MAX_RECIPE, BadRecord

_LIST_START = re.compile(r"""\[\s*(?:u?["']|\{|\]$)|c\(\"""")
_R_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"?', re.DOTALL)
_STRING_AND_GAP = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')(\s+(?=["']))?""", re.DOTALL)
_BREAKING_TAG = re.compile(r"</?(?:p|br|li|ol|ul|div|h\d)\b[^<>]*>", re.IGNORECASE)
_BLOCK_END = re.compile(r"</(?:p|li|ol|ul|div)>|<br\s*/>", re.IGNORECASE)
_TAG = re.compile(r"</?[a-zA-Z][^<>]*>")
_ENTITY = re.compile(r"&#?\w{1,8};")
_AMOUNT = re.compile(r"[\d¼-¾]")


def as_list(value: Any) -> Any:
    """The list that a cell holds in the notation of JSON, Python, NumPy or R. Anything else is unchanged."""
    if not isinstance(value, str) or len(value) > 2 * MAX_RECIPE:
        return value
    text = value.strip()
    if text in ("character(0)", "NA", "NaN", "nan"):
        return []
    if not _LIST_START.match(text):
        return value
    if text.startswith("c(") and text.endswith(")"):
        return [item.replace('\\"', '"').replace("\\n", "\n") for item in _R_STRING.findall(text)]
    for parse in (functools.partial(json.loads, strict=False), _python_literal):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            continue
    raise BadRecord("a broken list inside a field")


def _python_literal(text: str) -> Any:
    # NumPy prints no commas, and Python would join such neighbours into one string.
    text = _STRING_AND_GAP.sub(lambda match: match[1] + ("," if match[2] else ""), text)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about a backslash that escapes nothing
        return ast.literal_eval(text)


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
