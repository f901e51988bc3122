"""fairseq-coherence tune-end"""

import argparse
import json
from typing import TYPE_CHECKING

from fairseq_coherence.cli.values import whole_number
from fairseq_coherence.errors import UserError

if TYPE_CHECKING:
    from fairseq_coherence.decoding.tree_end_tuning import Trial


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
    decoding.add_argument("--max-len-a", type=float, metavar="A", help="at most A * source length + B tokens")
    decoding.add_argument("--max-len-b", type=whole_number(1), metavar="B", help="see --max-len-a")
    decoding.add_argument(
        "--use-all-words", nargs="?", const="on", choices=("on", "off"), help="for word_reordering (on)"
    )


def _trials(args: argparse.Namespace) -> list["Trial"]:
    # Here, so that --help does not wait for fairseq.
    import torch

    from fairseq_coherence.decoding.tree_end_tuning import EndTuner, batches_of
    from fairseq_coherence.models.tree_base import TreeModel
    from fairseq_coherence.restoring import restore

    task, model = restore(args.path, args.data)
    if not isinstance(model, TreeModel) or not model.network.options.end_head:
        raise UserError(f"--path {args.path} has no end head to tune: train a tree model with --end-head on")
    if args.use_all_words and task.source_kind != "bag":
        raise UserError(f"--use-all-words is for word_reordering, but {args.path} is of --task {task.name}")
    if args.use_all_words:
        task.cfg.use_all_words = args.use_all_words
    if torch.cuda.is_available() and not args.cpu:
        model.cuda()
    names = ("beam", "lenpen", "max_len_a", "max_len_b")
    flags = argparse.Namespace(**{name: vars(args)[name] for name in names if vars(args)[name] is not None})
    task.load_dataset(args.valid_subset)
    dataset = task.dataset(args.valid_subset)
    batches = batches_of(dataset, range(len(dataset))[: args.limit], args.batch_size)
    return EndTuner(task, model, flags).search(batches, args.thresholds)


def run(args: argparse.Namespace) -> None:
    trials = _trials(args)
    best = max(trials, key=lambda trial: trial.ranking)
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
