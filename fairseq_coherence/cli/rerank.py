"""`fairseq-coherence rerank`"""

import argparse
import dataclasses
import json
import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from fairseq_coherence.cli import teacher_input
from fairseq_coherence.cli.table_output import (
    add_output_argument,
    output_rows,
    print_json_list,
    shows_progress,
)
from fairseq_coherence.cli.teacher_input import Texts, running_text
from fairseq_coherence.corpora.documents import Document
from fairseq_coherence.errors import UserError, require_range
from fairseq_coherence.teachers.reranking import OVERLAPS, Overlap, consensus

logger = logging.getLogger(__name__)

MAX_CANDIDATES = 200  # consensus scores every pair
_TIE = 1e-5  # one text's score varies by about this much with its batch


class Candidates(NamedTuple):
    """The texts for one source."""

    documents: list[Document]
    model_scores: list[float]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    teacher_input.add_file_argument(parser)
    teacher_input.add_teacher_arguments(parser)
    parser.add_argument(
        "--overlap",
        choices=OVERLAPS,
        help="add each candidate's mean overlap with the others; a teacher then counts only if it is named",
    )
    parser.add_argument(
        "--teacher-weight", type=float, default=1.0, metavar="W", help="multiply the teacher's score by W"
    )
    parser.add_argument(
        "--model-weight", type=float, default=0.0, metavar="W", help="add W times fairseq's H- score"
    )
    parser.add_argument(
        "--pairs",
        action="store_true",
        help="give each source's best and worst text as prompt, chosen and rejected, for TRL's DPOTrainer",
    )
    add_output_argument(parser, "the best row of each source with its scores, or the --pairs")


def run(args: argparse.Namespace) -> None:
    has_teacher = bool(args.teacher or not args.overlap)
    _check_flags(args, has_teacher)
    path = teacher_input.file_of(args)
    lists = _candidate_lists(teacher_input.read_texts(args, path), args)
    with output_rows(args, path) as add_row:
        teacher = teacher_input.open_teacher(args, sources_group_rows=True) if has_teacher else None
        most = max(len(each.documents) for each in lists)
        if most > MAX_CANDIDATES and (args.overlap or (teacher and teacher.order != "next_step")):
            raise UserError(
                f"{path} has {most:,} candidates for one source: consensus takes {MAX_CANDIDATES}"
            )

        def results() -> Iterator[dict[str, Any]]:
            hidden = not shows_progress(args.json or not args.output)
            unpaired = 0
            for id, candidates in enumerate(tqdm(lists, unit=" sources", leave=False, disable=hidden)):
                totals, coherence = _scores(candidates, teacher, args)
                rank = int(totals.argmax())
                best = candidates.documents[rank]
                if not args.pairs:
                    judged = {"coherence": coherence[rank]} if coherence else {}
                    add_row(best.row, {**judged, "rerank_score": float(totals[rank])})
                    yield {"id": id, "rank": rank, "text": running_text(best), "scores": totals.tolist()}
                elif totals.max() - totals.min() > _TIE:
                    pair = _pair(best, candidates.documents[int(totals.argmin())])
                    add_row({}, pair)
                    yield pair
                else:
                    unpaired += 1
            _report_unpaired(unpaired, len(lists))

        if args.json:
            print_json_list(results())
            return
        for result in results():
            if not args.output:
                print(
                    json.dumps(result) if args.pairs else teacher_input.on_one_line(result["text"]),
                    flush=True,
                )


def _check_flags(args: argparse.Namespace, has_teacher: bool) -> None:
    require_range(args, "model_weight", 0)
    require_range(args, "teacher_weight", 0)
    given = {"--teacher-weight": args.teacher_weight != 1, "--language": args.language}
    for flag, is_given in given.items():
        if is_given and not has_teacher:
            raise UserError(f"{flag} needs --teacher")


def _candidate_lists(texts: Texts, args: argparse.Namespace) -> list[Candidates]:
    lists = _rows_by_source(texts, args) if texts.samples is None else _nbest_lists(texts, args)
    if max(len(each.documents) for each in lists) < 2:
        raise UserError(
            f"{texts.name} has one candidate for each source: decode with --nbest 2 or more, or give a table "
            "with a row for each candidate"
        )
    return lists


def _nbest_lists(texts: Texts, args: argparse.Namespace) -> list[Candidates]:
    if args.src and args.overlap and not (args.teacher or args.pairs):
        raise UserError("--src needs --teacher")
    lists = []
    for document, sample in zip(texts.documents, texts.samples or [], strict=True):
        if args.pairs and not document.source:
            raise UserError(f"{document.place} has no S- line, and --pairs needs a prompt: give --src")
        documents = [
            dataclasses.replace(document, text=each.text, row={**document.row, "text": each.text})
            for each in sample.hypotheses
        ]
        lists.append(Candidates(documents, [each.score or 0.0 for each in sample.hypotheses]))
    return lists


def _rows_by_source(texts: Texts, args: argparse.Namespace) -> list[Candidates]:
    """In the order in which the sources first come. A conversation's source is all its earlier turns."""
    if args.model_weight:
        raise UserError(f"--model-weight needs fairseq's H- scores, which {texts.name} does not have")
    groups: dict[str, list[Document]] = {}
    sourceless = 0
    for document in texts.documents:
        if document.source:
            groups.setdefault(json.dumps([document.source, document.messages]), []).append(document)
        else:
            sourceless += 1
    if not groups:
        raise UserError(
            f"{texts.name} does not say which texts compete: name the prompts' column with --source-field, "
            "or give fairseq-generate output with --nbest"
        )
    if sourceless:
        logger.warning(f"{sourceless:,} rows have no source, and are left out")
    return [Candidates(documents, [0.0] * len(documents)) for documents in groups.values()]


def _scores(candidates: Candidates, teacher: Any, args: argparse.Namespace) -> tuple[Any, list[float]]:
    """Each candidate's total, and the teacher's part of it before its weight."""
    documents = candidates.documents
    texts = list(map(running_text, documents))
    totals = args.model_weight * np.array(candidates.model_scores)
    coherence = []
    if teacher and teacher.order == "next_step":
        sentences = [teacher_input.sentences_of(teacher, document, args.language) for document in documents]
        coherence = teacher.score(sentences, [document.source for document in documents])
    elif teacher:
        coherence = consensus(teacher, texts)
    if coherence:
        totals += args.teacher_weight * np.array(coherence)
    if args.overlap:
        totals += consensus(Overlap(args.overlap), texts)
    return totals, coherence


def _pair(chosen: Document, rejected: Document) -> dict[str, Any]:
    """In TRL's conversational format if the prompt is a conversation, and otherwise as strings."""
    answers = {"chosen": running_text(chosen), "rejected": running_text(rejected)}
    if chosen.messages is None:
        return {"prompt": chosen.source, **answers}
    turns = {name: [{"role": "assistant", "content": answer}] for name, answer in answers.items()}
    return {"prompt": chosen.messages, **turns}


def _report_unpaired(unpaired: int, sources: int) -> None:
    if unpaired == sources:
        raise UserError("no source has two candidates whose scores differ, so there are no --pairs")
    if unpaired:
        logger.warning(f"{unpaired:,} of {sources:,} sources give no pair: one candidate, or all score alike")
