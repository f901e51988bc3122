"""Whole updates of the recipe generator, through fairseq's own trainer, at the small size."""

import argparse
import os
import random
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer

from benchmarks.harness import MemoryRow, Row, Work, compare, fairseq_flags, peak_megabytes
from benchmarks.plain_scst import PlainSelfCritical
from fairseq_coherence import load
from fairseq_coherence.errors import flag
from fairseq_coherence.files.checkpoints import inspect_checkpoint, saved_settings

EXAMPLE = Path(__file__).parents[1] / "examples" / "recipes" / "run.sh"
SIZES = "--encoder-embed-dim 128 --encoder-hidden-size 128 --decoder-embed-dim 128 --decoder-hidden-size 128"
LSTM = "--arch lstm --encoder-bidirectional --decoder-attention False --decoder-out-embed-dim 128"
BATCH = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--recipe-run", type=Path, help="a small SYSTEM=paper run of examples/recipes/run.sh")
    parser.add_argument("--recipe-batches", type=int, default=6, help="updates in each repeat")


def recipe_file(data: Path, split: str) -> Path:
    found = sorted((data / "recipes").glob(f"{split}.jsonl*"))
    if not found:
        raise SystemExit(f"{data}/recipes/{split}.jsonl is missing")
    return found[0]


def finished_run(args: argparse.Namespace) -> Path:
    """The folder of `--recipe-run`, which is trained here if the flag was not given."""
    if args.recipe_run:
        return args.recipe_run
    train, valid, test = (recipe_file(args.data, split) for split in ("train", "valid", "test"))
    command = [EXAMPLE, args.work / "recipes", train, "--valid", valid, "--test", test]
    settings = {"SIZE": "small", "SYSTEM": "paper"}
    subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | settings)
    args.recipe_run = args.work / "recipes"
    return args.recipe_run


def trainer_of(
    args: argparse.Namespace,
    corpus: Path,
    flags: str,
    start: Path | None = None,
    criterion: Callable[[Any], Any] | None = None,
) -> Trainer:
    """A trainer of a small model, with the architecture and the weights of the checkpoint `start`, if any."""
    # The learning rate is too small to change the model, so every repeat does the same work.
    common = f"--task recipe_generation {SIZES} --dropout 0.1 --optimizer adam --lr 1e-12 --clip-norm 1"
    argv = [str(corpus), *common.split(), *shlex.split(flags), *fairseq_flags(args).split()]
    saved = inspect_checkpoint(start) if start else None
    if saved:
        settings = saved_settings(saved, "model")
        sizes = [name for name in settings if name.endswith(("_embed_dim", "_hidden_size"))]
        argv += ["--arch", settings["_name"], *(f"{flag(name)}={settings[name]}" for name in sizes)]
    cfg = convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser(), argv))
    task = tasks.setup_task(cfg.task)
    task.load_dataset("train")
    model = task.build_model(cfg.model)
    if saved:
        model.load_state_dict(saved["model"])
    return Trainer(cfg, task, model, criterion(task) if criterion else task.build_criterion(cfg.criterion))


def build_trainer(
    args: argparse.Namespace, flags: str, criterion: Callable[[Any], Any] | None = None
) -> Trainer:
    """`trainer_of`, on the corpus, the generator and the teacher of the example's run."""
    run = finished_run(args)
    if "scst_teacher" in flags:
        flags += " --teacher " + shlex.quote(str(run / "teacher" / "checkpoint_best.pt"))
    start = run / "mle" / "checkpoint_best.pt" if "recipe_gru" in flags else None
    return trainer_of(args, run / "bin", flags, start, criterion)


def training_batches(task: Any, count: int) -> list[dict[str, Any]]:
    """One from each of `count` equal bands of length."""
    dataset = task.dataset("train")
    batches = task.get_batch_iterator(dataset, max_sentences=BATCH).frozen_batches
    draw = random.Random(1)
    chosen = [batches[int((band + draw.random()) * len(batches) / count)] for band in range(count)]
    return [dataset.collater([dataset[index] for index in batch]) for batch in chosen]


def updates(trainer: Trainer, batches: list[dict[str, Any]]) -> Work:
    def work() -> None:
        trainer.set_num_updates(0)  # which seeds the samples
        for batch in batches:
            trainer.train_step([batch])

    return work


def rewards_alone(trainer: Trainer, batches: list[dict[str, Any]]) -> Work:
    """Replay the reward calls of real updates."""
    method = trainer.get_criterion().method
    formula, calls = method.formula, []
    method.formula = lambda texts: calls.append(texts) or formula(texts)
    updates(trainer, batches)()
    method.formula = formula
    fields = [(t.sources, t.references, t.hypotheses, t.inputs, t.delimiters) for t in calls]
    return lambda: [formula(type(calls[0])(*values)) for values in fields]


def peak_at_length(trainer: Trainer, batch: dict[str, Any], times: int) -> float:
    """With texts `times` as long, and rollouts that run to the same length."""
    target = torch.cat(
        [batch["target"][:, :-1].clamp(min=3).repeat(1, times), batch["target"][:, -1:]], dim=1
    )
    previous = torch.cat([batch["net_input"]["prev_output_tokens"][:, :1], target[:, :-1]], dim=1)
    inputs = {**batch["net_input"], "prev_output_tokens": previous}
    if hasattr(trainer.get_criterion(), "texts"):
        trainer.get_criterion().texts.max_tokens = target.size(1)
        trainer.get_model().decoder.network.to_words.bias.data[trainer.task.target_dictionary.eos()] = -99
    longer = {**batch, "target": target, "net_input": inputs, "ntokens": target.numel()}
    return peak_megabytes(updates(trainer, [longer]), trainer.device.type)


def measure(args: argparse.Namespace) -> Iterator[Row | MemoryRow]:
    run = finished_run(args)
    likelihood = build_trainer(args, "--arch recipe_gru")
    self_critical = build_trainer(args, "--arch recipe_gru --criterion scst_teacher")
    lstm = build_trainer(args, LSTM)
    batches = training_batches(likelihood.task, args.recipe_batches)
    limit = self_critical.get_criterion().texts.batch(batches[0]).max_tokens
    teacher = load(run / "teacher" / "checkpoint_best.pt")
    teacher.to(torch.device("cpu"))  # the literal rewards are written for it
    plain = build_trainer(args, "--arch recipe_gru", lambda task: PlainSelfCritical(task, teacher, limit))

    scst, cross_entropy = updates(self_critical, batches), updates(likelihood, batches)
    repeats = args.repeats
    yield compare("`scst_teacher` update", scst, "`cross_entropy` update", cross_entropy, repeats)
    yield compare("`scst_teacher` update", scst, "the plain version", updates(plain, batches), repeats)
    yield compare("Its rewards", rewards_alone(self_critical, batches), "the update", scst, repeats)
    yield compare("`recipe_gru` update", cross_entropy, "fairseq's `lstm`", updates(lstm, batches), repeats)
    if args.no_memory:
        return
    typical = training_batches(likelihood.task, 21)[10]
    for name, trainer in (
        ("`recipe_gru`", likelihood),
        ("fairseq's `lstm`", lstm),
        ("`scst_teacher`", self_critical),
    ):
        yield MemoryRow(
            f"{name} update", peak_at_length(trainer, typical, 1), peak_at_length(trainer, typical, 10)
        )
