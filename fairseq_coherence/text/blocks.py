"""Find the stretches of a text that no sentence crosses: paragraphs, headings, list items, bare lines."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import regex

from fairseq_coherence.text.markup import LINE_MARKER, plain_text, visible

Span = tuple[int, int]

WRAPPING_WIDTHS = range(40, 133)  # characters
_FULL_LINE = 0.85  # of the longest line, since text that is wrapped by eye is ragged

_QUOTED_LINE = regex.compile(r"(?<=\n) *+(?:> *+)++")
_MARKED = regex.compile(rf"[*_]*+{LINE_MARKER}")
_CLOSERS = r"[\p{Pe}\p{Quotation_Mark}*_]*+"
ENDS_WITH_MARK = regex.compile(rf"(?r)\p{{STerm}}{_CLOSERS.rstrip('+')}\Z")
INNER_END = regex.compile(rf"\p{{L}}{{3}} ?\p{{STerm}}{_CLOSERS} +\S")
_LISTED_STEP = regex.compile(r"(?r)[.!?][)\"']?[,;]+\Z")  # wikiHow puts a comma after each step
_CODE_SIGN = regex.compile(r"[={}]|\w\(|\w_\w|\s--?\w|^\s*+\$ ")
_OPEN_ENDING = regex.compile(
    r"(?r)(?:,|\b(?:an?|the|of|and|or|to|with|from|by|my|his|their|our|Mr\.|Mrs\.|Ms\.|Dr\.|Prof\.|St\.))\Z"
)


def find_blocks(text: str) -> tuple[str, list[Span]]:
    """A copy of `text` with what is not judged blanked out, and the spans of its blocks, markers included."""
    shown = visible(text)
    if "\n" not in shown.rstrip() and not shown.lstrip().startswith(("```", "~~~")):
        return shown, [(0, len(shown))]
    lines = shown.split("\n")
    paragraphs = list(_paragraphs(lines))
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    spans = []
    for first, end in paragraphs:
        for row in range(first + 1, end):
            lines[row] = _QUOTED_LINE.sub(lambda marks: " " * len(marks[0]), "\n" + lines[row])[1:]
        joined = wrapped_breaks([line.strip() for line in lines[first:end]])
        openers = [first + row for row, is_joined in enumerate([False, *joined]) if not is_joined]
        for opener, following in pairwise([*openers, end]):
            last_line = lines[following - 1].rstrip()
            if _LISTED_STEP.match(last_line):
                last_line = last_line.rstrip(",;")
            spans.append((starts[opener], starts[following - 1] + len(last_line)))
    return "\n".join(lines), spans


def plain_lines(text: str) -> str:
    """The words of `text`, with one block a line."""
    shown, spans = find_blocks(text)
    return "\n".join(plain_text(shown[start:end].replace("\n", " ")) for start, end in spans)


def wrapped_breaks(lines: Sequence[str]) -> list[bool]:
    """For each break between the stripped lines of one paragraph, whether a sentence may run on across it."""
    width = max(map(len, lines))
    has_marks = any(ENDS_WITH_MARK.match(line) or INNER_END.search(line) for line in lines)
    is_cased = any(line[:1].isupper() for line in lines) or _MARKED.match(lines[0]) is not None
    # Bare steps also fill a line now and then. Prose shows by a sentence that ends or goes on mid-line.
    starts_in_lower_case = any(line[:1].islower() for line in lines[1:])
    has_inner_end = any(INNER_END.search(line) for line in lines)
    is_finished = ENDS_WITH_MARK.match(lines[-1]) is not None
    is_prose = (has_marks and starts_in_lower_case) or (has_inner_end and is_finished)
    are_steps = _are_steps(lines)

    def runs_on(line: str, following: str) -> bool:
        goes_on_in_lower_case = is_cased and following[:1].islower()
        next_word = following.partition(" ")[0]
        is_full = width in WRAPPING_WIDTHS and len(line) + 1 + len(next_word) > _FULL_LINE * width
        if _LISTED_STEP.match(line):
            return goes_on_in_lower_case
        if _MARKED.match(following) or (line.startswith("**") and line.endswith("**")):
            return False
        if has_marks and _OPEN_ENDING.match(line):
            return True
        if are_steps:
            return False
        if is_prose and is_full:
            return True
        if line.endswith(":") or not goes_on_in_lower_case:
            return False
        return has_marks or is_full

    return [runs_on(line, following) for line, following in pairwise(lines)]


def _are_steps(lines: Sequence[str]) -> bool:
    """Whether lines are steps, whatever their case: short ones, or ones under an introduction."""
    if len(lines) < 3:
        return False
    first_is_finished = lines[0].endswith(":") or ENDS_WITH_MARK.match(lines[0]) is not None
    steps = lines[1:] if first_is_finished else lines
    if any(map(INNER_END.search, steps)) or any(map(ENDS_WITH_MARK.match, steps[:-2])):
        return False
    is_introduced = first_is_finished and steps[0][:1].islower()
    return is_introduced or max(map(len, steps)) < WRAPPING_WIDTHS.start


def _paragraphs(lines: Sequence[str]) -> Iterator[Span]:
    """The first line and the end line of each paragraph, heading, list item's text and table row."""
    for opener, token in pairwise(_markdown().parse("\n".join(lines))):
        if token.type == "tr_open":
            yield token.map[0], token.map[0] + 1
        elif token.type == "inline" and opener.type in ("paragraph_open", "heading_open"):
            first, end = token.map
            if opener.level > 0 or not _is_indented_code(lines[first:end]):
                yield first, end


def _is_indented_code(lines: Sequence[str]) -> bool:
    """People also indent their prose, so indentation alone is not enough."""
    if not all(line.startswith(("    ", "\t")) for line in lines) or ENDS_WITH_MARK.match(lines[-1].rstrip()):
        return False
    return any(map(_CODE_SIGN.search, lines))


@lru_cache(maxsize=1)
def _markdown() -> Any:
    from markdown_it import MarkdownIt

    # Indented code is told from indented prose above. `<unk>` is no HTML, and `[1]: ...` no link.
    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": 100}).enable("table")
    return parser.disable(["code", "reference", "inline"])
