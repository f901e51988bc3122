"""Read the list that a table's cell spells."""

import ast
import functools
import json
import re
import warnings
from typing import Any

from fairseq_coherence.files.skips import BadRecord

MAX_LIST = 200_000  # characters, since Python's parser takes much memory

_LIST_START = re.compile(r"""\[\s*(?:u?["']|\{|\]$)|c\(\"""")
_R_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"?', re.DOTALL)
_STRING_AND_GAP = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')(\s+(?=["']))?""", re.DOTALL)


def as_list(value: Any) -> Any:
    """The list that a cell holds in the notation of JSON, Python, NumPy or R. Anything else is unchanged."""
    if not isinstance(value, str) or len(value) > MAX_LIST:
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


def _python_literal(text: str) -> object:
    # NumPy prints no commas, and Python would join such neighbours into one string.
    text = _STRING_AND_GAP.sub(lambda match: match[1] + ("," if match[2] else ""), text)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about a backslash that escapes nothing
        return ast.literal_eval(text)
