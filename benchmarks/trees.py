"""The tree transformer beside fairseq's: updates at the paper's size, and decoding with trained models."""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils, options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer

from benchmarks.harness import (
    MemoryRow,
    Row,
    Work,
    compare,
    fairseq_flags,
    peak_megabytes,
    place_batch,
    place_model,
)
from benchmarks.recipes import training_batches, updates

EXAMPLE = Path(__file__).parents[1] / "examples" / "translation" / "run.sh"
PAPER_SIZES = " ".join(
    f"--{side}-embed-dim 256 --{side}-ffn-embed-dim 1024 --{side}-layers 4 --{side}-attention-heads 4"
    for side in ("encoder", "decoder")
)
PEER = "fairseq's `transformer`"
PEER_FLAGS = "--task translation --arch transformer --encoder-normalize-before --decoder-normalize-before"
TREE_FLAGS = "--task tree_translation --arch tree_transformer --slot-context off"
LIMIT = "--max-len-a 2 --max-len-b 10"  # the example's, for both sides
DECODING_BATCH = 128


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tree-run", type=Path, help="a finished small run of examples/translation/run.sh")
    parser.add_argument("--tree-batches", type=int, default=3, help="updates in each repeat")
    parser.add_argument(
        "--tree-sentences",
        type=int,
        default=256,
        help="decoded in each repeat; with 0, this suite times updates only",
    )


def finished_run(args: argparse.Namespace) -> Path:
    """The folder of `--tree-run`, which is trained here if the flag was not given."""
    if args.tree_run:
        return args.tree_run

    def pair(split: str) -> list[Path]:
        found = [
            path for side in ("de", "en") for path in sorted(args.data.glob(f"multi30k/{split}.{side}*"))[:1]
        ]
        if len(found) != 2:
            raise SystemExit(f"{args.data}/multi30k/{split}.de or {split}.en is missing")
        return found

    command = [
        EXAMPLE,
        args.work / "translation",
        *pair("train"),
        "--valid",
        *pair("valid"),
        "--test",
        *pair("test"),
    ]
    subprocess.run(command, check=True, stdout=sys.stderr, env={**os.environ, "SIZE": "small"})
    args.tree_run = args.work / "translation"
    return args.tree_run


def build_trainer(args: argparse.Namespace, flags: str) -> Trainer:
    # The learning rate is too small to change the model, so every repeat does the same work.
    common = f"{PAPER_SIZES} --share-all-embeddings --dropout 0.1 --optimizer adam --lr 1e-12 --clip-norm 1"
    argv = [str(finished_run(args) / "bin"), *common.split(), *flags.split(), *fairseq_flags(args).split()]
    argv += ["--max-update", "100000"]  # so that an annealed oracle stays at its start
    cfg = convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser(), argv))
    task = tasks.setup_task(cfg.task)
    torch.manual_seed(1)
    trainer = Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))
    task.load_dataset("train")
    return trainer


def collate(trainer: Trainer, ids: list[int], times: int = 1) -> dict[str, Any]:
    """The training sentences `ids`, each said `times` over."""
    dataset = trainer.task.dataset("train")
    items = [dataset[index] for index in ids]
    for item in items:
        for side in ("source", "target"):
            item[side] = torch.cat([item[side][:-1].repeat(times), item[side][-1:]])
    return dataset.collater(items)


def loading_and_updates(trainer: Trainer, batches: list[list[int]]) -> Work:
    """Collating is timed too, since that is where the uniform oracle rolls in."""
    return lambda: updates(trainer, [collate(trainer, ids) for ids in batches])()


class Decoder:
    """The part of fairseq-generate that its own timer covers, on the first lines of the test set."""

    def __init__(
        self, args: argparse.Namespace, name: str, beam: int, sentences: int, batch_size: int, *more: str
    ) -> None:
        run = finished_run(args)
        flags = ["--task", "translation" if name == "transformer" else "tree_translation"]
        path = run / name / "checkpoint_best.pt"
        argv = [str(run / "bin"), "--path", str(path), "--beam", str(beam), *LIMIT.split(), *flags, *more]
        cfg = convert_namespace_to_omegaconf(
            options.parse_args_and_arch(options.get_generation_parser(), argv)
        )
        self.task = tasks.setup_task(cfg.task)
        self.models, _ = checkpoint_utils.load_model_ensemble([str(path)], task=self.task)
        place_model(self.models[0], args).prepare_for_inference_(cfg)
        self.generator = self.task.build_generator(self.models, cfg.generation)
        self.task.load_dataset("test")
        dataset = self.task.dataset("test")
        items = sorted(
            (dataset[i] for i in range(min(sentences, len(dataset)))), key=lambda item: len(item["source"])
        )
        self.batches = [
            place_batch(dataset.collater(items[i : i + batch_size]), args)
            for i in range(0, len(items), batch_size)
        ]

    def __call__(self) -> int:
        """The number of tokens written."""
        found = (self.task.inference_step(self.generator, self.models, batch) for batch in self.batches)
        return sum(len(hypotheses[0]["tokens"]) for batch in found for hypotheses in batch)


def measure_updates(args: argparse.Namespace) -> Iterator[Row | MemoryRow]:
    peer = build_trainer(args, PEER_FLAGS)
    batches = [batch["id"].tolist() for batch in training_batches(peer.task, args.tree_batches)]
    trainers = {PEER: peer}
    for oracle in ("uniform", "coaching"):
        name = f"`tree_transformer`, `{oracle}`"
        trainers[name] = build_trainer(args, f"{TREE_FLAGS} --oracle {oracle} --rollin-end 0")
        ours, theirs = (loading_and_updates(trainer, batches) for trainer in (trainers[name], peer))
        yield compare(f"Update of {name}", ours, PEER, theirs, args.repeats)
    if args.no_memory:
        return
    typical = batches[len(batches) // 2][:16]
    for name, trainer in trainers.items():
        peaks = (
            peak_megabytes(updates(trainer, [collate(trainer, typical, times)]), args.device)
            for times in (1, 10)
        )
        yield MemoryRow(f"Update of {name}", *peaks)


def measure_decoding(args: argparse.Namespace) -> Iterator[Row]:
    for work, name, beam, sentences, batch_size in [
        ("Tree decoding, greedy", "sequential", 1, args.tree_sentences, DECODING_BATCH),
        ("Tree decoding, beam 5", "sequential", 5, args.tree_sentences, DECODING_BATCH),
        ("Level-parallel decoding, one sentence at a time", "level_parallel", 1, args.tree_sentences // 4, 1),
    ]:
        ours, peer = (
            Decoder(args, model, beam, max(sentences, 1), batch_size) for model in (name, "transformer")
        )
        # Shorter output would be a cheap way to win, so the row shows its length.
        yield compare(f"{work} ({ours() / peer():.2f}x the tokens)", ours, PEER, peer, args.repeats)


def measure(args: argparse.Namespace) -> Iterator[Row | MemoryRow]:
    yield from measure_updates(args)
    if args.tree_sentences:
        yield from measure_decoding(args)
