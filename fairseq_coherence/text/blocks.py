"""Find the stretches of a text that no sentence crosses: paragraphs, headings, list items, bare lines."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, groupby, pairwise

import regex
from markdown_it import MarkdownIt

from fairseq_coherence.text.asides import Span
from fairseq_coherence.text.markup import LINE_MARKER, plain_text, visible

_WRAPPING_WIDTHS = range(40, 133)  # characters
_FULL_LINE = 0.85  # of the width, since text that is wrapped by eye is ragged

_QUOTED_LINE = regex.compile(r"(?<=\n) *+(?:> *+)++")
_MARKED = regex.compile(rf"[*_]*+{LINE_MARKER}")
_CLOSERS = r"[\p{Pe}\p{Quotation_Mark}*_]*+"
ENDS_WITH_MARK = regex.compile(rf"(?r)\p{{STerm}}{_CLOSERS.rstrip('+')}\Z")
INNER_END = regex.compile(rf"\p{{L}}{{3}} ?\p{{STerm}}{_CLOSERS} +\S")
_LISTED_STEP = regex.compile(r"(?r)[.!?][)\"']?[,;]+\Z")  # wikiHow puts a comma after each step
_CODE_SIGN = regex.compile(r"[={}]|\w\(|\w_\w|\s--?\w|^\s*+\$ ")
_RUN_OF_WORDS = regex.compile(r"\b(?:\p{L}++,? ++){4}\p{L}")
_OPEN_ENDING = regex.compile(
    r"(?r)(?:,|\b(?:an?|the|of|and|or|to|with|from|by|my|his|their|our|Mr\.|Mrs\.|Ms\.|Dr\.|Prof\.|St\.))\Z"
)


def find_blocks(text: str) -> tuple[str, list[Span]]:
    """A copy of `text` with what is not judged blanked out, and the spans of its blocks, markers included."""
    shown = visible(text)
    if "\n" not in shown.rstrip():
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
    has_marks = any(ENDS_WITH_MARK.match(line) or INNER_END.search(line) for line in lines)
    is_cased = any(line[:1].isupper() for line in lines) or _MARKED.match(lines[0]) is not None
    # Bare steps also fill a line now and then. Prose shows by a sentence that ends or goes on mid-line.
    starts_in_lower_case = any(line[:1].islower() for line in lines[1:])
    has_inner_end = any(INNER_END.search(line) for line in lines)
    is_finished = ENDS_WITH_MARK.match(lines[-1]) is not None
    is_prose = (has_marks and starts_in_lower_case) or (has_inner_end and is_finished)
    are_steps = _are_steps(lines)

    def runs_on(line: str, following: str, is_full: bool) -> bool:
        goes_on_in_lower_case = is_cased and following[:1].islower()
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

    return list(map(runs_on, lines, lines[1:], _full_lines(lines)))


def cut_sentences(lines: Sequence[str]) -> int:
    """How many of `wrapped_breaks` can only be wrapping: they end a full line in mid-sentence."""
    breaks = zip(lines, wrapped_breaks(lines), _full_lines(lines), strict=False)
    return sum(runs_on and is_full and not ENDS_WITH_MARK.match(line) for line, runs_on, is_full in breaks)


def _full_lines(lines: Sequence[str]) -> list[bool]:
    """For each line but the last, whether it had no room for the next word."""
    width = sorted(map(len, lines))[len(lines) * 9 // 10]  # a few, such as addresses, may stick out
    return [
        width in _WRAPPING_WIDTHS and len(line) + 1 + len(following.partition(" ")[0]) > _FULL_LINE * width
        for line, following in pairwise(lines)
    ]


def _are_steps(lines: Sequence[str]) -> bool:
    """Whether lines are steps, whatever their case: short ones, or ones under an introduction."""
    if len(lines) < 3:
        return False
    first_is_finished = lines[0].endswith(":") or ENDS_WITH_MARK.match(lines[0]) is not None
    steps = lines[1:] if first_is_finished else lines
    if any(map(INNER_END.search, steps)) or any(map(ENDS_WITH_MARK.match, steps[:-2])):
        return False
    is_introduced = first_is_finished and steps[0][:1].islower()
    return is_introduced or max(map(len, steps)) < _WRAPPING_WIDTHS.start


def _paragraphs(lines: Sequence[str]) -> Iterator[Span]:
    """The first line and the end line of each paragraph, heading, list item's text and table row."""
    position = 0
    for opener, token in pairwise(_markdown().parse("\n".join(lines))):
        is_text = token.type == "inline" and opener.type in ("paragraph_open", "heading_open")
        if token.map and (is_text or token.type == "tr_open"):
            first, end = token.map if is_text else (token.map[0], token.map[0] + 1)
            yield from _passed_over(lines, position, first)
            is_closed = any(lines[row].strip() for row in range(end, len(lines)))
            if opener.level > 0 or not (_is_indented_code(lines[first:end]) and is_closed):
                yield first, end
            position = end
    yield from _passed_over(lines, position, len(lines))


def _passed_over(lines: Sequence[str], first: int, end: int) -> Iterator[Span]:
    """Runs of lines with words of which the parser made nothing, as below its deepest nesting."""
    for has_words, run in groupby(range(first, end), lambda row: any(map(str.isalnum, lines[row]))):
        if has_words:
            rows = list(run)
            yield rows[0], rows[-1] + 1


def _is_indented_code(lines: Sequence[str]) -> bool:
    """People also indent their prose, so no line may read like a sentence."""

    def is_code(line: str) -> bool:
        has_sentence = ENDS_WITH_MARK.match(line.rstrip()) or INNER_END.search(line)
        return line.startswith(("    ", "\t")) and not has_sentence and not _RUN_OF_WORDS.search(line)

    return all(map(is_code, lines)) and any(map(_CODE_SIGN.search, lines))


@lru_cache(maxsize=1)
def _markdown() -> MarkdownIt:
    # Code is found above, and in `asides`. `<unk>` is no HTML, and `[1]: ...` no link.
    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": 100}).enable("table")
    return parser.disable(["code", "fence", "reference", "inline"])
