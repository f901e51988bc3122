"""What each hand-made speed-up of the tree code saves: python -m benchmarks.shortcuts CORPUS CHECKPOINT

CHECKPOINT is a `word_reordering` model of one of the paper's architectures, for the slot-by-slot search. The
insertion tree is untrained: its bags fix the lengths. Times are processor seconds on one thread.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any
from unittest import mock

import torch
from fairseq import options, tasks

from benchmarks.results.tree_settings import small_run
from fairseq_coherence.restoring import restore
from fairseq_coherence.tree.insertion import beam, level, single_path
from fairseq_coherence.tree.slots import scoring

BATCH = 64
REPEATS = 15


def replaced(name: str, plain: Any, *owners: Any) -> AbstractContextManager:
    stack = ExitStack()
    for owner in owners:
        stack.enter_context(mock.patch.object(owner, name, plain))
    return stack


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def compare(name: str, work: Callable[[], object], without: Callable[[], AbstractContextManager]) -> None:
    work()
    ratios = []
    for _ in range(REPEATS):
        with without():
            plain = seconds(work)
        ratios.append(seconds(work) / plain)
    print(
        f"| {name} | {statistics.median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f} |", flush=True
    )


def batches(task: Any, size: int, count: int) -> list[dict[str, Any]]:
    dataset = task.dataset("valid")
    return [dataset.collater([dataset[size * n + row] for row in range(size)]) for n in range(count)]


def decoding(task: Any, model: Any, width: int, size: int, count: int) -> Callable[[], object]:
    generator = task.build_generator([model], argparse.Namespace(beam=width))
    inputs = batches(task, size, count)
    return lambda: [generator.generate([model.eval()], batch) for batch in inputs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("checkpoint")
    args = parser.parse_args()
    torch.set_num_threads(1)
    flags = f"--task word_reordering --arch insertion_tree {small_run(1)}"
    settings = options.parse_args_and_arch(options.get_training_parser(), [args.corpus, *flags.split()])
    task = tasks.setup_task(settings)
    model = task.build_model(argparse.Namespace(**{**vars(settings), "_name": settings.arch}))
    task.load_dataset("valid")

    print("| Speed-up, and the work | Time with it, over time without | Spread |\n|---|--:|--:|")
    plain_topk = partial(replaced, "top_words", torch.topk, beam, single_path, scoring)
    compare("`top_words`, in a beam of 5", decoding(task, model, 5, BATCH, 1), plain_topk)
    one_by_one = decoding(task, model, 1, 1, 8)
    compare(
        "Packing one sentence, greedily",
        one_by_one,
        partial(replaced, "of", level.Packing.of_many, level.Packing),
    )

    task, model = restore(args.checkpoint, args.corpus)
    task.load_dataset("valid")
    collecting = partial(replaced, "run", scoring.Scorer.run.__wrapped__, scoring.Scorer)  # type: ignore[attr-defined]
    compare("The paused garbage collector, in a beam of 8", decoding(task, model, 8, BATCH, 1), collecting)


if __name__ == "__main__":
    main()
