"""fairseq-coherence tune-end"""

import argparse
import json

from fairseq_coherence.cli.values import whole_number


def _thresholds(text: str) -> list[float]:
    try:
        values = [float(value) for value in text.split(",")]
        if all(0 < value < 1 for value in values):
            return values
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected numbers between 0 and 1, as in 0.5,0.6, not {text!r}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="the corpus folder")
    parser.add_argument("--path", required=True, metavar="CHECKPOINT", help="a tree model with an end head")
    parser.add_argument(
        "--valid-subset", default="valid", metavar="SPLIT", help="the split to tune on (valid)"
    )
    parser.add_argument(
        "--thresholds", type=_thresholds, metavar="A,B,...", help="try these, instead of searching"
    )
    parser.add_argument("--limit", type=whole_number(1), metavar="N", help="use the split's first N lines")
    parser.add_argument("--batch-size", type=whole_number(1), default=128, metavar="N", help="(128)")
    parser.add_argument("--cpu", action="store_true", help="do not use a GPU")
    decoding = parser.add_argument_group("decoding", "Give the flags that you will decode with.")
    decoding.add_argument("--beam", type=whole_number(1), default=1, metavar="N", help="(1)")
    decoding.add_argument("--lenpen", type=float, default=1.0, help="(1)")
    decoding.add_argument("--max-len-a", type=float, default=0.0, metavar="A", help="(0)")
    decoding.add_argument("--max-len-b", type=whole_number(1), default=200, metavar="B", help="(200)")
    decoding.add_argument("--use-all-words", action="store_true", help="for word_reordering")


def run(args: argparse.Namespace) -> None:
    from fairseq_coherence.cli.end_tuning import (
        EndTuner,  # here, so that --help does not wait for fairseq
    )

    flags = argparse.Namespace(
        **{name: vars(args)[name] for name in ("beam", "lenpen", "max_len_a", "max_len_b")}
    )
    tuner = EndTuner(args.path, args.data, flags, args.use_all_words, args.cpu)
    trials = tuner.search(tuner.batches(args.valid_subset, args.batch_size, args.limit), args.thresholds)
    best = max(trials, key=lambda trial: trial.merit)
    if args.json:
        print(
            json.dumps({"end_threshold": best.end_threshold, "trials": [trial._asdict() for trial in trials]})
        )
        return
    print("threshold    BLEU  length ratio")
    for trial in trials:
        bleu = "-" if trial.bleu is None else f"{trial.bleu:.2f}"
        print(f"{trial.end_threshold:9g}  {bleu:>6}  {trial.length_ratio:12.3f}")
    print(f"--end-threshold {best.end_threshold:g}")
