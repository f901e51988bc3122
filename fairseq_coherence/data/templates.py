"""Typed templates: fixed words, and `___` for zero or more free ones."""

import re
from collections.abc import Callable

GAP_MARK = "___"
TEMPLATE_ORDER_HELP = "any, or fixed_first to place all fixed words before the free words between them"
_GAP = re.compile(r"_{3,}")


def tokenise_template(line: str, encode: Callable[[str], str]) -> str:
    """Tokenise what lies between the gaps, which a tokeniser would tear apart."""
    return f" {GAP_MARK} ".join(encode(part.strip()) if part.strip() else "" for part in _GAP.split(line))
