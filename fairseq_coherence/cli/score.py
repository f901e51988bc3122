"""`fairseq-coherence score`"""

import argparse
import json
from statistics import fmean
from typing import Any

from fairseq_coherence.cli import teacher_input
from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.generate_output import (
    line_up,
    own_references,
    read_references,
    read_samples,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    teacher_input.add_teacher_arguments(parser)
    parser.add_argument(
        "--hyp", required=True, metavar="H", help="fairseq-generate output, or one text a line"
    )
    parser.add_argument(
        "--ref",
        metavar="R",
        help="for an absolute or relative teacher: one reference a line (default: the T- lines of H)",
    )
    parser.add_argument("--summary", action="store_true", help="print the mean reward alone")


def run(args: argparse.Namespace) -> None:
    scores = _scores(args)
    mean = fmean(score.reward for score in scores)
    if args.json and args.summary:
        print(json.dumps({"reward": mean, "texts": len(scores)}))
    elif args.json:
        print(json.dumps(list(map(_as_json, scores))))
    else:
        for number, score in enumerate([] if args.summary else scores):
            print(f"{score.reward:+.3f}  text {number}")
            for text, reward in score.sentences + ([] if score.end is None else [("(end)", score.end)]):
                print(f"    {reward:+.3f}  {text}")
        print(f"{mean:+.3f}  mean reward of {len(scores):,} texts in {args.hyp}")


def _scores(args: argparse.Namespace) -> list[Any]:
    samples = read_samples(args.hyp)
    references = read_references(args.ref) if args.ref else None
    sources = teacher_input.read_sources(args, [sample.source for sample in samples], args.hyp)
    teacher = teacher_input.open_teacher(args)
    if teacher.order != "next_step":
        references = references or own_references(samples, args.hyp)
        samples, references = line_up(samples, references, args.hyp, args.ref or args.hyp)
        return teacher.score_sentences([sample.hypotheses[0].text for sample in samples], references)
    if args.ref:
        raise UserError(f"{args.teacher} is a next_step teacher, which reads no reference: leave out --ref")
    teacher_input.warn_if_sources_lack(teacher, sources)
    texts = [teacher_input.tabbed_sentences(sample.hypotheses[0].text) for sample in samples]
    try:
        return teacher.score_sentences(texts, sources)
    except UserError as error:
        raise UserError(f"{args.hyp}: {error}") from None


def _as_json(score: Any) -> dict[str, Any]:
    sentences = [{"text": text, "reward": reward} for text, reward in score.sentences]
    return {"reward": score.reward, "sentences": sentences} | (
        {} if score.end is None else {"end": score.end}
    )
