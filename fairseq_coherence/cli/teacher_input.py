"""What `score`, `sort`, `audit` and `rerank` share: the teacher, and the sources of the texts."""

import argparse
import logging
import re
from collections.abc import Sequence
from typing import Any

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.teachers.next_step.records import typed_records

logger = logging.getLogger(__name__)

_JSON_RECORD = re.compile(r'\s*\{\s*"[^"]*"\s*:')


def add_teacher_arguments(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument("--teacher", required=required, metavar="T", help="a teacher's checkpoint")
    parser.add_argument(
        "--src",
        metavar="S",
        help="for a next_step teacher: one source a line, as typed into fairseq-interactive, or a prepared "
        "corpus's SPLIT.jsonl (default: the S- lines of fairseq-generate output)",
    )


def open_teacher(args: argparse.Namespace) -> Any:
    from fairseq_coherence.teachers.loading import (
        load_teacher,  # slow, so mistakes in the files are found first
    )

    teacher: Any = load_teacher(args.teacher)
    if args.src and teacher.order != "next_step":
        raise UserError(f"--src needs a teacher of --order next_step, but {args.teacher} is {teacher.order}")
    if args.src and not teacher.reads_source:
        raise UserError(f"{args.teacher} was trained on texts with no source, so it cannot read --src")
    return teacher


def read_sources(args: argparse.Namespace, own: Sequence[str | None], texts_path: str) -> list[str | None]:
    """One source for each text: from --src, or else `own`, those that the file of texts gave."""
    if not args.src:
        return list(own)
    lines = list(read_lines(args.src))
    if lines and _JSON_RECORD.match(lines[0]):
        lines = [source for source, _ in typed_records(filter(str.strip, lines), args.src)]
    if len(lines) < len(own) or any(map(str.strip, lines[len(own) :])):
        raise UserError(
            f"{texts_path} has {len(own):,} texts, but --src {args.src} has {len(lines):,} sources"
        )
    return [line.strip() for line in lines[: len(own)]]


def warn_if_sources_lack(teacher: Any, sources: Sequence[str | None]) -> None:
    if teacher.reads_source and not any(sources):
        logger.warning("this teacher was trained with sources, and judges better with them: give --src")


def tabbed_sentences(line: str) -> str | list[str]:
    """A line's sentences if tabs separate them, or else the line, for the teacher to split."""
    line = line.strip()
    return [sentence.strip() for sentence in line.split("\t") if sentence.strip()] if "\t" in line else line
