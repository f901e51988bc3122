"""Find the texts of a file that has no fields: its lines, its paragraphs, or the whole of it."""

import logging
from collections.abc import Iterable, Iterator
from itertools import groupby
from statistics import median
from typing import NamedTuple

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.records import OpenFile
from fairseq_coherence.files.text import MAX_RECORD, TOO_LONG, split_lines
from fairseq_coherence.text.blocks import ENDS_WITH_MARK, cut_sentences
from fairseq_coherence.text.markup import WIKI_HEADING
from fairseq_coherence.text.splitting import split_text

logger = logging.getLogger(__name__)

LAYOUTS = ("text", "paragraphs", "whole")
_HIGHLIGHT = "@highlight"  # in CNN/DailyMail, before each sentence of an article's summary
_LINES_SAMPLED = 300
_MOST_LINES_OF_A_TEXT = 60

NumberedLines = Iterable[tuple[int, str]]


class FoundText(NamedTuple):
    text: str
    line: int  # its first
    is_line: bool = False


def find_texts(file: OpenFile, layout: str | None, blank_lines: bool = False) -> Iterator[FoundText]:
    """Each text of a plain file.

    Args:
        layout: one of LAYOUTS, where "text" is one text a line. With None, the file's start decides.
        blank_lines: whether, with one text a line, a blank line is an empty text
    """
    lines = enumerate(split_lines(file.pieces()), start=1)
    head = [line.strip() for line in file.head.split("\n")]
    if layout is None and _HIGHLIGHT in head:
        return _articles(_paragraphs(lines, file.name))
    if layout is None and any(map(WIKI_HEADING.match, head)) and not _is_wrapped(_groups(head)):
        return (FoundText(line, number) for number, line in lines if _is_wikitext_paragraph(line.strip()))
    if layout == "whole" or (layout is None and file.suffix in ("md", "markdown")):
        return iter([_joined(lines, file.name)])
    if layout is None and _are_paragraphs(_groups(head[:_LINES_SAMPLED])):
        logger.warning(
            f"{file.name} is read as paragraphs between blank lines. For one text a line, pass --format text"
        )
        layout = "paragraphs"
    if layout == "paragraphs":
        return _paragraphs(lines, file.name)
    if layout is None and _seems_wrapped(_groups(head[:_LINES_SAMPLED])):
        logger.warning(
            f"{file.name} is read as one text a line, but many lines end in mid-sentence. "
            "If it is wrapped prose, pass --format paragraphs. If not, pass --format text"
        )
    if blank_lines:
        return (FoundText(line, number, is_line=True) for number, line in lines)
    return _filled_lines(lines, file.name, is_guess=layout is None)


def _groups(lines: list[str]) -> list[list[str]]:
    return [list(group) for is_filled, group in groupby(lines, bool) if is_filled]


def _seems_wrapped(groups: list[list[str]]) -> bool:
    """Whether a third of the line breaks cut a sentence."""
    breaks = sum(len(group) - 1 for group in groups)
    return 0 < breaks <= 3 * sum(map(cut_sentences, groups))


def _is_wrapped(groups: list[list[str]]) -> bool:
    """With no capitals and no blank line to go by, wrapped prose looks like texts that were cut short."""
    is_cased = all(group[0] != group[0].lower() and not group[0][0].islower() for group in groups)
    all_finish = len(groups) > 1 and all(ENDS_WITH_MARK.match(group[-1]) for group in groups[:-1])
    return (is_cased or all_finish) and _seems_wrapped(groups)


def _are_paragraphs(groups: list[list[str]]) -> bool:
    """Wrapped prose is, and so are groups of lines that hold a sentence or a step each."""
    if _is_wrapped(groups):
        return True
    if len(groups) < 2 or not 1 < median(map(len, groups)) <= _MOST_LINES_OF_A_TEXT:
        return False
    lines = [line for group in groups for line in group]
    single = sum("\t" not in line and len(split_text(line)) < 2 for line in lines)
    return 2 * single > len(lines)


def _is_wikitext_paragraph(line: str) -> bool:
    return bool(line) and not WIKI_HEADING.match(line)


def _filled_lines(lines: NumberedLines, name: str, is_guess: bool) -> Iterator[FoundText]:
    gaps = neighbours = last = 0
    for number, line in lines:
        if not line.strip():
            continue
        if last:
            gaps += number > last + 1
            neighbours += number == last + 1
        last = number
        yield FoundText(line, number, is_line=True)
    if is_guess and gaps and neighbours:
        logger.warning(
            f"{name} is read as one text a line, without its blank lines. If those separate the texts, "
            "pass --format paragraphs. If they are empty texts, pass --format text"
        )


def _paragraphs(lines: NumberedLines, name: str) -> Iterator[FoundText]:
    for is_filled, group in groupby(lines, lambda numbered: bool(numbered[1].strip())):
        if is_filled:
            yield _joined(group, name)


def _joined(lines: NumberedLines, name: str) -> FoundText:
    kept = []
    first = size = 0
    for number, line in lines:
        first = first or number
        size += len(line) + 1
        if size > MAX_RECORD:
            raise UserError(f"{name}, line {first}: a text {TOO_LONG}. For one a line, pass --format text")
        kept.append(line)
    return FoundText("\n".join(kept), first)


def _articles(paragraphs: Iterable[FoundText]) -> Iterator[FoundText]:
    """The articles of CNN/DailyMail's `.story` files, which may have been joined, without their summaries."""
    article: list[FoundText] = []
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


def _as_one(paragraphs: list[FoundText]) -> Iterator[FoundText]:
    if paragraphs:
        yield FoundText("\n\n".join(paragraph.text for paragraph in paragraphs), paragraphs[0].line)
