"""`audit --ratings`: how well a teacher agrees with the user's raters."""

import argparse
import json
import logging
import math
import re

from fairseq_coherence.cli import teacher_input
from fairseq_coherence.corpora.documents import Document
from fairseq_coherence.errors import UserError, counted
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.metrics.agreement import Agreement, agreement
from fairseq_coherence.metrics.statistics import CONFIDENCE
from fairseq_coherence.text.chat import content_of

logger = logging.getLogger(__name__)

_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d{1,2}$|\d{4,}$)|(?<=^0),")  # "1,234" could be a thousand
_NO_RATING = ("", "na", "n/a", "nan", "null")


def run(args: argparse.Namespace) -> None:
    texts = teacher_input.read_texts(args, args.ratings)
    documents, ratings = _rated(list(texts.documents), texts.name, SkipLog(args.strict))
    groups = _groups(documents)
    teacher = teacher_input.open_teacher(args)
    if teacher.order != "next_step":
        raise UserError(
            f"--ratings needs a teacher of --order next_step, but {args.teacher} is {teacher.order}"
        )
    sentences = [teacher_input.sentences_of(teacher, document, args.language) for document in documents]
    sources = [each.source or content_of(each.column("source") or "", "user") for each in documents]
    if any(sources) and not teacher.reads_source:
        logger.warning(f"{args.teacher} was trained on texts with no source, so it does not read theirs")

    found = agreement(teacher.score(sentences, sources), ratings, groups, args.seed)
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


def _rated(documents: list[Document], name: str, skipped: SkipLog) -> tuple[list[Document], list[float]]:
    if all(document.column("rating") is None for document in documents):
        columns = ", ".join(map(repr, documents[0].row))
        raise UserError(f"{name} has no column `rating`. Its columns are {columns}")
    rated, ratings = [], []
    for document in documents:
        value = document.column("rating")
        typed = "" if value is None else str(value).strip()
        if typed.lower() in _NO_RATING:
            skipped.add("no rating", document.place)
            continue
        rated.append(document)
        ratings.append(_number(typed, document.place))
    skipped.report()
    if len(rated) < 3:
        raise UserError(f"{name} has {counted(len(rated), 'rated text')}, and a correlation needs at least 3")
    return rated, ratings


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
