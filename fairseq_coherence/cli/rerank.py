"""`fairseq-coherence rerank`"""

import argparse
import json

import numpy as np
from tqdm import tqdm

from fairseq_coherence.cli import teacher_input
from fairseq_coherence.errors import UserError, require_range
from fairseq_coherence.evaluation.generate_output import read_samples
from fairseq_coherence.teachers.reranking import OVERLAPS, Overlap, consensus

MAX_CANDIDATES = 200  # consensus scores every pair


def add_arguments(parser: argparse.ArgumentParser) -> None:
    teacher_input.add_teacher_arguments(parser, required=False)
    parser.add_argument("--hyp", required=True, metavar="H", help="fairseq-generate output with --nbest")
    parser.add_argument(
        "--overlap",
        choices=OVERLAPS,
        help="add each candidate's mean overlap with the others; needs no teacher",
    )
    parser.add_argument(
        "--teacher-weight", type=float, default=1.0, metavar="W", help="multiply the teacher's score by W"
    )
    parser.add_argument(
        "--model-weight", type=float, default=0.0, metavar="W", help="add W times the H- score"
    )


def run(args: argparse.Namespace) -> None:
    require_range(args, "model_weight", 0)
    require_range(args, "teacher_weight", 0)
    if not args.teacher and not args.overlap:
        raise UserError("give --teacher, --overlap or both")
    if not args.teacher and (args.src or args.teacher_weight != 1):
        raise UserError(f"{'--src' if args.src else '--teacher-weight'} needs --teacher")
    samples = read_samples(args.hyp)
    most = max(len(sample.hypotheses) for sample in samples)
    if not 2 <= most <= MAX_CANDIDATES:
        raise UserError(
            f"{args.hyp} has {most} for each input: decode with --nbest from 2 to {MAX_CANDIDATES}"
        )
    sources = teacher_input.read_sources(args, [sample.source for sample in samples], args.hyp)
    teacher = teacher_input.open_teacher(args) if args.teacher else None
    if teacher and teacher.order == "next_step":
        teacher_input.warn_if_sources_lack(teacher, sources)

    chosen = []
    for sample, source in zip(tqdm(samples, leave=False, disable=None), sources, strict=True):
        texts = [hypothesis.text for hypothesis in sample.hypotheses]
        scores = args.model_weight * np.array([hypothesis.score or 0.0 for hypothesis in sample.hypotheses])
        if teacher and teacher.order == "next_step":
            scores += args.teacher_weight * np.array(teacher.score(texts, [source] * len(texts)))
        elif teacher:
            scores += args.teacher_weight * np.array(consensus(teacher, texts))
        if args.overlap:
            scores += consensus(Overlap(args.overlap), texts)
        rank = int(scores.argmax())
        chosen.append({"id": sample.id, "rank": rank, "text": texts[rank], "scores": scores.tolist()})
    print(json.dumps(chosen) if args.json else "\n".join(str(choice["text"]) for choice in chosen))
