"""`fairseq-coherence distill`"""

import argparse
import json
import os

from fairseq_coherence.cli.values import positive_number, whole_number

_DECODING_FLAGS = (
    "beam",
    "lenpen",
    "max_len_a",
    "max_len_b",
    "no_repeat_ngram_size",
    "sampling",
    "temperature",
    "end_threshold",
    "guide",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", metavar="CORPUS", help="the corpus that the model was trained on")
    parser.add_argument(
        "--path", required=True, metavar="MODEL", help="a generator's checkpoint, or an ensemble as A:B"
    )
    parser.add_argument("--destdir", required=True, metavar="D", help="where to write the new corpus")
    parser.add_argument(
        "--batch-size", type=whole_number(1), default=64, metavar="N", help="inputs decoded at once (64)"
    )
    parser.add_argument("--seed", type=whole_number(0), default=1, help="for sampling and guiding (1)")
    parser.add_argument("--cpu", action="store_true", help="do not use a GPU")
    decoding = parser.add_argument_group("decoding", "These mean what they do in fairseq-generate.")
    decoding.add_argument(
        "--beam", type=whole_number(1), metavar="N", help="beam size (5; 1 with --sampling or --guide)"
    )
    decoding.add_argument("--lenpen", type=float, help="length penalty: over 1 favours longer texts (1)")
    decoding.add_argument("--max-len-a", type=float, metavar="A", help="at most A * source length + B tokens")
    decoding.add_argument("--max-len-b", type=whole_number(1), metavar="B", help="see --max-len-a")
    decoding.add_argument(
        "--no-repeat-ngram-size", type=whole_number(0), metavar="N", help="repeat no N tokens in a row"
    )
    decoding.add_argument(
        "--sampling", action="store_true", default=None, help="sample, as a model with no source always does"
    )
    decoding.add_argument("--temperature", type=positive_number, metavar="T", help="of the softmax (1)")
    decoding.add_argument(
        "--end-threshold", type=float, metavar="P", help="of a tree model's end head (as tuned)"
    )
    decoding.add_argument("--guide", metavar="TEACHER", help="a next-step teacher that helps to choose")


def run(args: argparse.Namespace) -> None:
    from fairseq_coherence.hub.distilling import distill  # here, so that --help does not wait for fairseq

    options = {name: vars(args)[name] for name in _DECODING_FLAGS if vars(args)[name] is not None}
    paths = [args.path] if os.path.isfile(args.path) else args.path.split(os.pathsep)
    rewritten, kept = distill(args.corpus, paths, args.destdir, options, args.batch_size, args.seed, args.cpu)
    if args.json:
        print(json.dumps({"destdir": args.destdir, "rewritten": rewritten, "kept": dict(kept)}))
    else:
        reasons = "".join(f"; {count:,} kept: {reason}" for reason, count in kept.items())
        print(f"{args.destdir}: {rewritten:,} training targets rewritten{reasons}")
