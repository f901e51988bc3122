"""JSON of any layout: an array (Recipe1M), objects inside a wrapper, and schema.org's JSON-LD.

The file is never parsed whole. The reader decodes the object at each opening brace, and steps inside one
that is broken, too large or not a recipe. So memory stays small, and a bad record costs only itself.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from fairseq_coherence.files.cursor import Cursor
from fairseq_coherence.files.text import MAX_RECORD, TOO_LONG
from fairseq_coherence.recipes.options import ReadOptions
from fairseq_coherence.recipes.readers.base import MAX_NESTING, TOO_DEEP, BadRecord, Reading
from fairseq_coherence.recipes.readers.fields import find_fields, recipe_of
from fairseq_coherence.recipes.recipe import Recipe

BROKEN = "broken JSON"
# Comments and code fences come along when JSON is copied from somewhere.
ASIDE = re.compile(r"^[ \t]*(?://|#|```).*|/\*[^*]*\*/|<!--|-->|<!\[CDATA\[|\]\]>", re.MULTILINE)
MAX_SPARE_COMMAS = 20

# Python refuses to convert very long numbers.
_DECODER = json.JSONDecoder(strict=False, parse_int=lambda digits: int(digits[:100]))
_SPARE_COMMA = re.compile(r",\s*[\]}]")
_OPENING = re.compile(r"\{")
_OPENING_WITH_KEY = re.compile(r"""\{(?=\s{0,999}["'])""")
_STRAY = re.compile(r"[^\s,;\[\]]")
_KEY = re.compile(r'"([^"]{1,40})"\s*:')
_NESTING = re.compile(r'"(?:[^"\\]|\\.)*"|[\[\]{}]')
_WINDOWS = (1 << 12, 1 << 14, 1 << 17, MAX_RECORD)


@dataclass
class _Suspect:
    """An object that is a bad record, unless it holds a whole recipe before the offset `reach`."""

    line: int
    reach: int
    fault: BadRecord
    depth: int = 0
    has_recipe_keys: bool = False


def is_record(value: Any, options: ReadOptions) -> bool:
    """Whether this object stands for one recipe, good or bad, rather than holding some."""
    if not isinstance(value, dict):
        return False
    if "@type" in value:
        kinds = value["@type"] if isinstance(value["@type"], list) else [value["@type"]]
        return any(isinstance(kind, str) and kind.lower().endswith("recipe") for kind in kinds)
    fields = find_fields(tuple(value), options)
    return "instructions" in fields or "ingredients" in fields


def parse_record(record: dict[str, Any], options: ReadOptions) -> Recipe:
    return recipe_of(record, options, markup="@type" in record)


def read(pieces: Iterable[str], reading: Reading, line: int = 1) -> Iterator[Recipe]:
    return _Scan(Cursor(pieces, line), reading).recipes()


class _Scan:
    def __init__(self, cursor: Cursor, reading: Reading) -> None:
        self.cursor, self.reading, self.options = cursor, reading, reading.options
        self.suspect: _Suspect | None = None
        # Inside a wrapper, or in the remains of a bad record, other keys and objects are to be expected.
        self.wrapped = self.in_remains = False

    def recipes(self) -> Iterator[Recipe]:
        while self._find_object():
            value, length, fault = _decode(self.cursor, self.options)
            if fault:
                self._enter_broken(length, fault)
            elif is_record(value, self.options):
                suspect = self.suspect
                if suspect and self.cursor.offset + length <= suspect.reach and not suspect.has_recipe_keys:
                    self.suspect, self.wrapped = None, True
                self._convict()
                yield from self.reading.attempt(self.cursor.line, parse_record, value, self.options)
                self.in_remains = False
                self.cursor.advance(length)
            elif _holds_record(value, self.options):
                self.wrapped = True
                self.cursor.advance(1)
            else:
                if not (self.wrapped or self.in_remains or "@type" in value or "@graph" in value):
                    yield from self.reading.attempt(self.cursor.line, parse_record, value, self.options)
                self.cursor.advance(length)

    def _find_object(self) -> bool:
        line = self.cursor.line
        passed, brace = self.cursor.seek(_OPENING_WITH_KEY if self.in_remains else _OPENING, keep=4096)
        if self.suspect and (not brace or self.cursor.offset >= self.suspect.reach):
            self._convict()
        if not (self.wrapped or self.in_remains) and (stray := _STRAY.search(ASIDE.sub("", passed))):
            self.reading.skip(line + stray.string.count("\n", 0, stray.start()), BadRecord(BROKEN))
            self.in_remains = True
        return bool(brace)

    def _enter_broken(self, length: int, fault: BadRecord) -> None:
        own_keys = _KEY.findall(self.cursor.peek(min(length, 4096))[1:].partition("{")[0])
        has_recipe_keys = is_record(dict.fromkeys(key for key in own_keys if key != "@type"), self.options)
        reach, outer = self.cursor.offset + length, self.suspect
        if outer and outer.has_recipe_keys and not has_recipe_keys:
            outer.reach, outer.depth = max(outer.reach, reach), outer.depth + 1
        else:
            if outer and outer.has_recipe_keys:
                self._convict()
            depth = outer.depth + 1 if outer else 0
            self.suspect = _Suspect(self.cursor.line, reach, fault, depth, has_recipe_keys)
        self.in_remains = True
        hopeless = outer and outer.depth > MAX_NESTING
        self.cursor.advance(max(length - 2, 1) if hopeless else 1)

    def _convict(self) -> None:
        if self.suspect:
            self.reading.skip(self.suspect.line, self.suspect.fault)
        self.suspect = None


def _decode(cursor: Cursor, options: ReadOptions) -> tuple[Any, int, BadRecord | None]:
    """The value at the cursor and its length, or else how far it made sense and why no further."""
    for window in _WINDOWS:
        text = cursor.peek(window)
        try:
            value, length = _decode_forgiving_commas(text, options)
        except RecursionError:
            return None, _too_deep_at(text) or len(text), BadRecord(TOO_DEEP)
        except json.JSONDecodeError as error:
            ran_out = error.msg.startswith("Unterminated string") or error.pos > len(text) - 16
            if not ran_out or len(text) < window:
                return None, max(error.pos, 1), BadRecord(BROKEN)
        else:
            deep = text.count("[", 0, length) + text.count("{", 0, length) > MAX_NESTING
            if deep and (position := _too_deep_at(text[:length])):
                return None, position, BadRecord(TOO_DEEP)
            return value, length, None
    return None, MAX_RECORD, BadRecord(TOO_LONG)


def _decode_forgiving_commas(text: str, options: ReadOptions) -> tuple[Any, int]:
    """People, and web pages' templates, leave a comma after the last item."""
    errors: list[json.JSONDecodeError] = []
    while True:
        try:
            value, length = _DECODER.raw_decode(text)
            break
        except json.JSONDecodeError as error:
            comma = text.rfind(",", 0, error.pos + 1)
            spare = _SPARE_COMMA.match(text, max(comma, 0))
            if not spare or spare.end() <= error.pos or len(errors) == MAX_SPARE_COMMAS:
                raise
            errors.append(error)
            text = f"{text[:comma]} {text[comma + 1 :]}"
    # A record that was cut short could otherwise take in the records after it.
    if errors and not _too_deep_at(text[:length]) and _holds_record(value, options):
        raise errors[0]
    return value, length


def _too_deep_at(text: str) -> int | None:
    depth = 0
    for token in _NESTING.finditer(text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if depth > MAX_NESTING:
            return token.end()
    return None


def _holds_record(value: Any, options: ReadOptions) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(is_record(item, options) or _holds_record(item, options) for item in inner)
