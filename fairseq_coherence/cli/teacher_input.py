"""The flags of the commands that run a teacher, and what they stand for."""

import argparse
import dataclasses
import logging
import re
from typing import TYPE_CHECKING

from fairseq_coherence.cli.text_input import add_input_arguments, fields_of
from fairseq_coherence.cli.values import add_device_argument
from fairseq_coherence.errors import UserError
from fairseq_coherence.scoring.job import Job, Workers, is_under_torchrun
from fairseq_coherence.scoring.tally import Summary
from fairseq_coherence.scoring.texts import InputTexts, TextFile, with_references

if TYPE_CHECKING:
    from fairseq_coherence.scoring.judge import Judge

DEFAULT_TEACHER = "english"
FILE_HELP = "texts, in any format of `prepare documents`, or fairseq-generate output; - is standard input"
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]+")


def add_teacher_arguments(parser: argparse.ArgumentParser, default: str = "english, the ready one") -> None:
    """`--teacher`, `--device`, `--src` and the input flags."""
    parser.add_argument("--teacher", metavar="T", help=f"a teacher's checkpoint (default: {default})")
    add_device_argument(parser)
    add_input_arguments(parser).add_argument(
        "--src",
        metavar="S",
        help="for a next_step teacher: one source a line, as typed into fairseq-interactive, or a prepared "
        "corpus's SPLIT.jsonl (default: the S- lines of fairseq-generate output)",
    )


def add_comparing_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--system-field", metavar="NAME", help="the key or column that names each text's system: compare them"
    )
    parser.add_argument(
        "--pair-field",
        metavar="NAME",
        help="the key or column, such as question_id, that pairs the systems' texts (default: the source)",
    )


def text_file(args: argparse.Namespace, path: str) -> TextFile:
    if path == "-" and is_under_torchrun():
        raise UserError("under torchrun, each worker reads the input: give a file, not standard input")
    return TextFile(path, fields_of(args), args.format, args.src, args.strict)


def start_job(output: str | None) -> Job:
    job = Job(output, Workers() if is_under_torchrun() else None)
    if not job.leads:
        logging.disable(logging.WARNING)  # the leader gives the same ones
    return job


def open_judge(args: argparse.Namespace, sources_group_rows: bool = False) -> "Judge":
    """The teacher of `--teacher`, on `--device`. A flag that gives it sources is refused if it reads none.

    Args:
        sources_group_rows: whether the sources have a use even then
    """
    from fairseq_coherence.scoring.judge import load_judge  # slow, so the files' mistakes come first

    name = args.teacher or DEFAULT_TEACHER
    judge = load_judge(name, args.device, args.language, args.strict)
    flag = "--src" if args.src else "--source-field" if args.source_field and not sources_group_rows else None
    if flag and not judge.next_step_teacher(flag).reads_source:
        raise UserError(f"{name} was trained on texts with no source, so it cannot read {flag}")
    return judge


def texts_to_compare(args: argparse.Namespace, name: str | None = None) -> tuple[InputTexts, Summary]:
    """For `score` and `report`: the texts of FILE, and a summary that is still empty."""
    if args.pair_field and not args.system_field:
        raise UserError("--pair-field needs --system-field")
    texts = text_file(args, args.file).read(by_line=bool(args.ref))
    summary = Summary(name or texts.name, args.system_field, args.pair_field)
    summary.check_columns(texts.first)
    return texts, summary


def judge_for(args: argparse.Namespace, texts: InputTexts) -> tuple["Judge", InputTexts]:
    """For `score` and `report`: the judge, and the texts with their references if it needs those."""
    judge = open_judge(args, sources_group_rows=bool(args.system_field))
    if judge.needs_references:
        return judge, dataclasses.replace(texts, documents=with_references(texts, args.ref))
    if args.ref:
        raise UserError(
            f"{judge.teacher.name} is a next_step teacher, which reads no reference: leave out --ref"
        )
    return judge, texts


def on_one_line(text: str) -> str:
    """For printing: with spaces for line breaks and tabs, and no control character or half of a pair."""
    return _UNPRINTABLE.sub(" ", text).strip()
