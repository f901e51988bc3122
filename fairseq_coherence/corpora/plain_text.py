"""Find the texts of a file that has no fields: its lines, its paragraphs, or the whole of it."""

import logging
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.records import OpenFile
from fairseq_coherence.files.text import MAX_RECORD, TOO_LONG
from fairseq_coherence.text.blocks import ENDS_WITH_MARK, WRAPPING_WIDTHS
from fairseq_coherence.text.markup import WIKI_HEADING
from fairseq_coherence.text.splitting import split_text

logger = logging.getLogger(__name__)

LAYOUTS = ("text", "paragraphs", "whole")
_HIGHLIGHT = "@highlight"  # in CNN/DailyMail, before each sentence of an article's summary
_LINES_SAMPLED = 300
_MOST_LINES_OF_A_TEXT = 60
_SHORTEST_WRAPPED_LINE = 30  # characters
_FULL_LINE = 0.8  # of a long one

NumberedLines = Iterable[tuple[int, str]]


class Passage(NamedTuple):
    text: str
    line: int  # its first
    is_line: bool = False


def read_passages(file: OpenFile, layout: str | None, blank_lines: bool = False) -> Iterator[Passage]:
    """Each text of a plain file.

    Args:
        layout: one of LAYOUTS, where "text" is one text a line. With None, the file's start decides.
        blank_lines: whether, with one text a line, a blank line is an empty text
    """
    lines = enumerate(file.lines(), start=1)
    head = [line.strip() for line in file.head.split("\n")]
    if layout is None and _HIGHLIGHT in head:
        return _articles(_paragraphs(lines, file.name))
    if layout is None and any(map(WIKI_HEADING.match, head)) and not _is_wrapped(_groups(head)):
        return (Passage(line, number) for number, line in lines if _is_wikitext_paragraph(line.strip()))
    if layout == "whole" or (layout is None and file.suffix in ("md", "markdown")):
        return iter([_joined(lines, file.name)])
    if layout is None and _are_paragraphs(_groups(head[:_LINES_SAMPLED])):
        logger.warning(
            f"{file.name} is read as paragraphs between blank lines. For one text a line, pass --format text"
        )
        layout = "paragraphs"
    if layout == "paragraphs":
        return _paragraphs(lines, file.name)
    if layout is None and _may_be_one_paragraph(_groups(head[:_LINES_SAMPLED])):
        logger.warning(
            f"{file.name} is read as one text a line, but many lines end in mid-sentence. "
            "If it is wrapped prose, pass --format paragraphs. If not, pass --format text"
        )
    if blank_lines:
        return (Passage(line, number, is_line=True) for number, line in lines)
    return _filled_lines(lines, file.name, is_guess=layout is None)


def _groups(lines: list[str]) -> list[list[str]]:
    return [list(group) for is_filled, group in groupby(lines, bool) if is_filled]


def _is_wrapped(groups: list[list[str]]) -> bool:
    """Whether lines are short, and sentences often run on into the next."""
    breaks = [pair for group in groups for pair in pairwise(group)]
    if not breaks or median(len(line) for line, _ in breaks) >= WRAPPING_WIDTHS.stop:
        return False
    unfinished = [(line, following) for line, following in breaks if not ENDS_WITH_MARK.match(line)]
    # Casual texts also lack final marks and capitals, but they are not all about as long as each other.
    lengths = sorted(len(line) for line, _ in breaks)
    full_length = max(_SHORTEST_WRAPPED_LINE, _FULL_LINE * lengths[len(lengths) * 9 // 10])
    running_on = sum(len(line) >= full_length and following[:1].islower() for line, following in unfinished)
    is_cased = all(group[0] != group[0].lower() and not group[0][0].islower() for group in groups)
    if is_cased and 3 * running_on >= len(breaks):
        return True
    all_finish = all(ENDS_WITH_MARK.match(group[-1]) for group in groups[:-1])
    return len(groups) > 1 and all_finish and 2 * len(unfinished) > len(breaks)


def _are_paragraphs(groups: list[list[str]]) -> bool:
    """Wrapped prose is, and so are groups of lines that hold a sentence or a step each."""
    if _is_wrapped(groups):
        return True
    if len(groups) < 2 or not 1 < median(map(len, groups)) <= _MOST_LINES_OF_A_TEXT:
        return False
    lines = [line for group in groups for line in group]
    single = sum("\t" not in line and len(split_text(line)) < 2 for line in lines)
    return 2 * single > len(lines)


def _may_be_one_paragraph(groups: list[list[str]]) -> bool:
    """With no blank line and no capitals to go by, wrapped prose looks like texts that were cut short."""
    if len(groups) != 1 or len(groups[0]) < 2:
        return False
    lines = groups[0][:-1]
    width = max(map(len, lines))
    cut = sum(len(line) >= _FULL_LINE * width and not ENDS_WITH_MARK.match(line) for line in lines)
    return width in WRAPPING_WIDTHS and 2 * cut >= len(lines)


def _is_wikitext_paragraph(line: str) -> bool:
    return bool(line) and not WIKI_HEADING.match(line)


def _filled_lines(lines: NumberedLines, name: str, is_guess: bool) -> Iterator[Passage]:
    gaps = neighbours = last = 0
    for number, line in lines:
        if not line.strip():
            continue
        if last:
            gaps += number > last + 1
            neighbours += number == last + 1
        last = number
        yield Passage(line, number, is_line=True)
    if is_guess and gaps and neighbours:
        logger.warning(
            f"{name} is read as one text a line, without its blank lines. If those separate the texts, "
            "pass --format paragraphs. If they are empty texts, pass --format text"
        )


def _paragraphs(lines: NumberedLines, name: str) -> Iterator[Passage]:
    for is_filled, group in groupby(lines, lambda numbered: bool(numbered[1].strip())):
        if is_filled:
            yield _joined(group, name)


def _joined(lines: NumberedLines, name: str) -> Passage:
    kept = []
    first = size = 0
    for number, line in lines:
        first = first or number
        size += len(line) + 1
        if size > MAX_RECORD:
            raise UserError(f"{name}, line {first}: a text {TOO_LONG}. For one a line, pass --format text")
        kept.append(line)
    return Passage("\n".join(kept), first)


def _articles(paragraphs: Iterable[Passage]) -> Iterator[Passage]:
    """The articles of CNN/DailyMail's `.story` files, which may have been joined, without their summaries."""
    article: list[Passage] = []
    is_summary = False
    for paragraph in paragraphs:
        if is_summary:
            is_summary = False
        elif paragraph.text.strip().startswith(_HIGHLIGHT):
            is_summary = paragraph.text.strip() == _HIGHLIGHT
            yield from _as_one(article)
            article = []
        else:
            article.append(paragraph)
    yield from _as_one(article)


def _as_one(paragraphs: list[Passage]) -> Iterator[Passage]:
    if paragraphs:
        yield Passage("\n\n".join(paragraph.text for paragraph in paragraphs), paragraphs[0].line)
