"""How often one batch would make the host wait for a GPU, counted on a pretended one.

The counts need no trained model and no quiet machine. The models are told to write up to a length limit.
"""

import argparse
import contextlib
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from benchmarks.harness import WaitRow
from benchmarks.pretended_device import PretendedDevice
from benchmarks.tiny_runs import (
    RECURRENT,
    RELATIVE_TEACHER,
    SENTENCE_WORDS,
    TEACHER,
    TRANSFORMER,
    Run,
    TinyRuns,
)
from fairseq_coherence.models.left_to_right import Stepper
from fairseq_coherence.tree.insertion.growth import CachedDecoder
from fairseq_coherence.tree.networks.cache import TransformerReader

RECIPE_STEPS = 40
DECODER_PASSES = [(TransformerReader, "read"), (CachedDecoder, "read"), (Stepper, "logits")]
TREES = {"tree_transformer": "--end-head on", "insertion_tree": "--template-rate 0"}
TREE_SEARCHES = {
    "greedy": {"beam": 1},
    "sampling": {"beam": 1, "sampling": True, "sampling_topp": 0.9},
    "beam 5": {"beam": 5},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This suite has no flags of its own."""


def count(name: str, run: Run, work: Callable[[], object], teachers: Iterable[Any]) -> WaitRow:
    """The waits of `work`, which must not mix devices."""
    with contextlib.ExitStack() as stack:
        passes = [
            stack.enter_context(mock.patch.object(kind, call, autospec=True, side_effect=getattr(kind, call)))
            for kind, call in DECODER_PASSES
        ]
        device = stack.enter_context(PretendedDevice())
        # A teacher would otherwise be moved inside the first batch.
        device.place([run.model, run.batch, [list(vars(teacher).values()) for teacher in teachers]])
        work()
    return WaitRow(
        name,
        sum(each.call_count for each in passes),
        device.to_host.total(),
        device.to_device.total(),
        device.bytes_to_host / 1e6,
    )


def count_training(name: str, run: Run) -> WaitRow:
    return count(name, run, run.loss, getattr(run.criterion, "teachers", {}).values())


def count_decoding(name: str, run: Run, **flags: Any) -> WaitRow:
    models = [run.model.eval()]
    generator = run.task.build_generator(models, Namespace(**flags))
    teachers = [generator.teacher] if hasattr(generator, "teacher") else []
    return count(name, run, lambda: run.task.inference_step(generator, models, run.batch), teachers)


def tree_rows(runs: TinyRuns, arch: str) -> Iterator[WaitRow]:
    def build(flags: str) -> Run:
        run = runs.build(f"--task tree_translation --arch {arch} {TREES[arch]} {TRANSFORMER} {flags}")
        with torch.no_grad():
            run.model.network.end_head.bias.fill_(-3)
        return run

    self_critical = f"--criterion scst_teacher --reward bleu4 --max-rollout-tokens {SENTENCE_WORDS}"
    yield count_training(f"`{arch}`, self-critical training", build(self_critical))
    run = build("--criterion coaching_kl --oracle coaching --rollin-end 0")
    yield count_training(f"`{arch}`, coaching", run)
    for name, flags in TREE_SEARCHES.items():
        yield count_decoding(f"`{arch}`, {name}", run, max_len_b=SENTENCE_WORDS, **flags)


def _recipe_run(runs: TinyRuns, arch: str, flags: str) -> Run:
    run = runs.build(f"--task recipe_generation --arch {arch} {RECURRENT} {flags}")
    with torch.no_grad():
        run.model.decoder.network.to_words.bias[run.task.target_dictionary.eos()] = -99
    return run


def recipe_rows(runs: TinyRuns) -> Iterator[WaitRow]:
    for arch, teacher, reward in [
        ("recipe_gru", RELATIVE_TEACHER, "relative_order+bleu4"),
        ("recipe_checklist", runs.next_step_teacher, "next_step"),
    ]:
        rollouts = f"--criterion scst_teacher --credit sequence --max-rollout-tokens {RECIPE_STEPS}"
        run = _recipe_run(runs, arch, f"{rollouts} --reward {reward} --teacher {teacher}")
        yield count_training(f"`{arch}`, self-critical training on `{reward}`", run)


def next_step_rows(runs: TinyRuns) -> Iterator[WaitRow]:
    yield count_training("A `next_step` teacher's training", runs.build(f"{TEACHER} --order next_step"))
    run = _recipe_run(runs, "recipe_gru", "")
    run.task.cfg.guide, run.task.cfg.guide_candidates = str(runs.next_step_teacher), 4
    yield count_decoding("Guided decoding, 4 candidates", run, beam=1, max_len_b=RECIPE_STEPS)


def measure(args: argparse.Namespace) -> Iterator[WaitRow]:
    with tempfile.TemporaryDirectory(dir=args.work) as folder:
        runs = TinyRuns(Path(folder))
        for arch in TREES:
            yield from tree_rows(runs, arch)
        yield from recipe_rows(runs)
        yield from next_step_rows(runs)
