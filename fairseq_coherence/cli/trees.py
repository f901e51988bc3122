"""fairseq-coherence trees"""

import argparse
import json
import sys

from fairseq_coherence.cli.values import whole_number
from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.generate_output import read_samples
from fairseq_coherence.evaluation.trees import words_and_tree
from fairseq_coherence.tree.drawing import PLAIN_LINES, draw, printable
from fairseq_coherence.tree.structure import Tree


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="output of fairseq-generate --print-alignment, or -")
    parser.add_argument("--id", type=whole_number(0), action="append", help="draw this sample; repeatable")
    parser.add_argument("--limit", type=whole_number(1), metavar="N", help="draw the first N samples")
    parser.add_argument("--ascii", action="store_true", help="draw the branches with + and -")


def run(args: argparse.Namespace) -> None:
    samples = read_samples(args.file)
    for number in args.id or ():
        if number >= len(samples):
            raise UserError(f"--id {number}: the ids of {args.file} end at {len(samples) - 1}")
    chosen = [samples[number] for number in args.id] if args.id else samples
    trees = [
        (sample.id, *words_and_tree(hypothesis, f"{args.file}, sample {sample.id}"))
        for sample in chosen[: args.limit]
        for hypothesis in sample.hypotheses
    ]
    if args.json:
        print(json.dumps([_describe(*entry) for entry in trees]))
        return
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    for number, words, tree in trees:
        text = "\n".join([f"{number}: {printable(' '.join(words)) or '(empty)'}", *draw(tree, words), ""])
        if args.ascii or not encoding.lower().startswith("utf"):
            text = text.translate(PLAIN_LINES).encode(encoding, "replace").decode(encoding)
        print(text)


def _describe(number: int, words: list[str], tree: Tree) -> dict[str, object]:
    shape = {"order": tree.order, "pairs": tree.pairs, "depth": tree.depth, "mean_span": tree.mean_span}
    return {"id": number, "words": words, **shape, **({"fixed": tree.fixed} if tree.fixed else {})}
