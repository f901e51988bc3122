"""Parse JSON that may be larger than memory with ijson, in the loose dialect that people and pages write."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any

import ijson
import regex

from fairseq_coherence.files.skips import BadRecord
from fairseq_coherence.files.text import MAX_RECORD

MAX_NESTING = 64
TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING} levels"
BROKEN = "broken JSON"
MAX_STRING = 5 * MAX_RECORD  # some exports hold their photos
BATCH_EVENTS = 20_000

_STRING = r'"(?:[^"\\]++|\\(?s:.))*+"'
_ASIDE = r"(?://|#|```).*|/\*[^*]*\*/|<!--|-->|<!\[CDATA\[|\]\]>"
_TO_LAST_BRACKET = regex.compile(rf'(?:(?:{_STRING}|{_ASIDE}|[^"\]}}])*+[\]}}])*+')
_LOOSE = regex.compile(
    r'"(?:[^"\\\x00-\x1f]++|\\.)*+"(*SKIP)(*FAIL)'
    rf"|(?P<string>{_STRING})|(?P<not_a_number>NaN|-?Infinity)|{_ASIDE}|;|,(?=\s*+[\]}}])"
)


class BrokenJson(BadRecord):
    def __init__(self, reason: str, line: int) -> None:
        super().__init__(reason)
        self.line = line


class _Object(dict[str, Any]):
    """An object that knows the line on which it starts."""

    line: int


def json_values(
    pieces: Iterable[str], line: int, is_record: Callable[[Any], bool]
) -> Iterator[tuple[Any, bool]]:
    """Each top-level value, and whether it is whole. One with a long run of records comes in parts."""
    stack: list[Any] = []  # the arrays and objects that are open
    key, unsent, whole = "", 0, True
    for at, event, value in _events(pieces, line):
        unsent += 1
        if event == "map_key":
            key = value
        elif event in ("end_map", "end_array"):
            closed = stack.pop()
            if not stack:
                yield closed, whole
                unsent, whole = 0, True
            elif unsent > BATCH_EVENTS and is_record(closed) and not any(map(is_record, stack)):
                yield stack[0], False
                stack[-1].clear()
                for outer, inner in itertools.pairwise(stack):  # only the open path stays, with its ids
                    fields = outer.items() if isinstance(outer, dict) else ()
                    plain = [(name, field) for name, field in fields if not isinstance(field, list | dict)]
                    outer.clear()
                    for name, field in plain:
                        _attach(outer, name, field)
                    _attach(outer, "", inner)
                unsent, whole = 0, False
        else:
            if event == "start_map":
                value = _Object()
                value.line = at
            value = [] if event == "start_array" else float(value) if isinstance(value, Decimal) else value
            if stack:
                _attach(stack[-1], key, value)
            if event in ("start_map", "start_array"):
                stack.append(value)
            if not stack or len(stack) > MAX_NESTING:
                raise BrokenJson(TOO_DEEP if stack else BROKEN, at)


def _attach(container: Any, key: str, value: Any) -> None:
    if isinstance(container, list):
        container.append(value)
    else:
        container[key] = value


def _events(pieces: Iterable[str], line: int) -> Iterator[tuple[int, str, Any]]:
    """ijson's events, each with its line. The parser is fed a line at a time, since it counts none."""
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    parser.send(b"[] ")  # so that a text of nothing but comments is no error
    events.clear()
    held = ""
    for piece in itertools.chain(pieces, [None]):
        text = held + (piece or "")
        cut = len(text) if piece is None else _TO_LAST_BRACKET.match(text).end()
        held = text[cut:]
        if len(held) > MAX_STRING:
            raise BrokenJson(f"a JSON value longer than the limit of {MAX_STRING:,} characters", line)
        try:
            for data in _LOOSE.sub(_standard, text[:cut]).encode().splitlines(keepends=True):
                parser.send(data)
                yield from ((line, kind, value) for kind, value in events)
                events.clear()
                line += data.endswith(b"\n")
            if piece is None:
                parser.close()
                yield from ((line, kind, value) for kind, value in events)
        except (ijson.JSONError, ValueError):
            raise BrokenJson(BROKEN, line) from None


def _standard(match: "regex.Match[str]") -> str:
    """Standard JSON, on as many lines, for a comment, a spare comma, NaN or a string with line breaks."""
    text = "null" if match["not_a_number"] else ""
    if match["string"]:
        text = regex.sub(r"[\x00-\x1f]", lambda control: json.dumps(control[0])[1:-1], match[0])
    return text + "\n" * match[0].count("\n")
