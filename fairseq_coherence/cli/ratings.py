"""`audit --ratings`: how well a teacher agrees with the user's raters."""

import argparse
import dataclasses
import json
import logging
import math
import re

from fairseq_coherence.cli import teacher_input
from fairseq_coherence.cli.table_output import with_progress
from fairseq_coherence.corpora.documents import Document
from fairseq_coherence.errors import UserError, counted
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.metrics.agreement import Agreement, agreement
from fairseq_coherence.metrics.statistics import CONFIDENCE
from fairseq_coherence.scoring.job import Job
from fairseq_coherence.text.chat import content_of

logger = logging.getLogger(__name__)

_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d{1,2}$|\d{4,}$)|(?<=^0),")  # "1,234" could be a thousand
_NO_RATING = ("", "na", "n/a", "nan", "null")


def run(args: argparse.Namespace) -> None:
    texts = teacher_input.text_file(args, args.ratings).read()
    skipped = SkipLog(args.strict)
    rated = _rated(list(texts.documents), texts.name, skipped)
    _groups([document for document, _ in rated])  # its mistakes come before the teacher loads
    judge = teacher_input.open_judge(args)
    if not judge.next_step_teacher("--ratings").reads_source and any(each.source for each, _ in rated):
        logger.warning(f"{args.teacher} was trained on texts with no source, so it does not read theirs")

    documents, rewards, ratings = [], [], []
    scored = judge.score((document for document, _ in rated), Job())
    for (document, score), (_, rating) in zip(with_progress(scored, False), rated, strict=True):
        if score.not_judged:
            skipped.add(f"not judged, {score.not_judged}", document.place, fault=False)
        else:
            documents.append(document)
            rewards.append(score.reward)
            ratings.append(rating)
    skipped.report()
    if len(documents) < 3:
        raise UserError(
            f"{texts.name} has {counted(len(documents), 'rated text')}, and a correlation needs at least 3"
        )
    groups = _groups(documents)
    found = agreement(rewards, ratings, groups, args.seed)
    if found is None:
        where = "in every group, " if groups else ""
        raise UserError(
            f"{texts.name}: {where}all ratings or all scores are equal, so they have no correlation"
        )
    if found.texts < len(documents):
        logger.warning(
            f"skipped {len(documents) - found.texts:,}: all ratings or all scores of the group are equal"
        )
    _print(found, args.json)


def _rated(documents: list[Document], name: str, skipped: SkipLog) -> list[tuple[Document, float]]:
    """The rows that have a text and a rating, each with its source."""
    if all(document.column("rating") is None for document in documents):
        columns = ", ".join(map(repr, documents[0].row))
        raise UserError(f"{name} has no column `rating`. Its columns are {columns}")
    rated = []
    for document in documents:
        value = document.column("rating")
        typed = "" if value is None else str(value).strip()
        if not document.running_text.strip():  # such as a spreadsheet's total
            skipped.add("no text", document.place)
        elif typed.lower() in _NO_RATING:
            skipped.add("no rating", document.place)
        else:
            source = document.source or content_of(document.column("source") or "", "user")
            rated.append((dataclasses.replace(document, source=source), _number(typed, document.place)))
    return rated


def _number(typed: str, place: str) -> float:
    try:
        number = float(_DECIMAL_COMMA.sub(".", typed))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise UserError(f"{place}: the rating {typed!r:.40} is no number. Write it like 4 or 3.5")
    return number


def _groups(documents: list[Document]) -> list[str] | None:
    values = [document.column("group") for document in documents]
    groups = ["" if value is None else str(value).strip() for value in values]
    if any(groups) and not all(groups):
        raise UserError(f"{documents[groups.index('')].place} has no group, though other rows have one")
    return groups if any(groups) else None


def _print(found: Agreement, as_json: bool) -> None:
    if as_json:
        print(json.dumps({name: value for name, value in vars(found).items() if value is not None}))
        return
    low, high = found.interval
    print(f"Spearman's rho  {found.spearman:+.3f}  ({CONFIDENCE}% interval {low:+.3f} to {high:+.3f})")
    print(f"Kendall's tau   {found.kendall:+.3f}")
    within = f", as the mean within {counted(found.groups, 'group')}" if found.groups else ""
    print(f"on {found.texts:,} texts{within}")
