"""`fairseq-coherence sort`"""

import argparse
import json

from tqdm import tqdm

from fairseq_coherence.cli import teacher_input
from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.generate_output import read_samples
from fairseq_coherence.teachers.next_step.limits import MAX_SORTED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help=f"one text a line, of up to {MAX_SORTED} sentences, which tabs may separate",
    )
    teacher_input.add_teacher_arguments(parser)


def run(args: argparse.Namespace) -> None:
    samples = read_samples(args.file)
    sources = teacher_input.read_sources(args, [sample.source for sample in samples], args.file)
    teacher = teacher_input.open_teacher(args)
    if teacher.order != "next_step":
        raise UserError(
            f"--teacher {args.teacher} is {teacher.order}, and needs the gold text. "
            "Sorting needs a teacher that was trained with --order next_step."
        )
    teacher_input.warn_if_sources_lack(teacher, sources)
    lines = [teacher_input.tabbed_sentences(sample.hypotheses[0].text) for sample in samples]
    texts = [teacher.split_as_typed(line) if isinstance(line, str) else line for line in lines]
    for number, text in enumerate(texts, start=1):
        if len(text) > MAX_SORTED:
            raise UserError(
                f"{args.file}, line {number}: {len(text):,} sentences, but the limit is {MAX_SORTED}"
            )
    ordered = map(teacher.sort, tqdm(texts, leave=False, disable=None), sources)
    if args.json:
        print(json.dumps([{"sentences": sentences} for sentences in ordered]))
    else:
        for sentences in ordered:
            print("\t".join(sentences))
