"""What a next-step teacher costs: as a reward in self-critical training, and as a guide in decoding."""

import argparse
import random
import shlex
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import recipes
from benchmarks.harness import MemoryRow, Row, Work, compare, place_batch, place_model
from fairseq_coherence import restoring

CANDIDATES = 4
INPUTS = 8  # of an update, drawn at random as in training
LIMIT = {"max_len_b": 120}  # for both sides
TEACHER = (
    "--user-dir fairseq_coherence --task sentence_order --arch order_teacher --criterion sentence_order "
    "--order next_step --optimizer adam --lr 4e-3 --clip-norm 1 --batch-size 64 --max-update 300 "
    "--disable-validation --no-epoch-checkpoints"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--next-step-models",
        nargs=3,
        type=Path,
        metavar=("CORPUS", "GENERATOR", "TEACHER"),
        help="prepared recipes, a small recipe model and a next_step teacher (default: from --recipe-run)",
    )
    parser.add_argument("--guided-recipes", type=int, default=64, help="recipes decoded in each repeat")


def trained_models(args: argparse.Namespace) -> list[Path]:
    if args.next_step_models:
        return args.next_step_models
    run, teacher = recipes.finished_run(args), args.work / "next_step" / "checkpoint_last.pt"
    command = ["fairseq-train", run / "bin", *TEACHER.split(), "--save-dir", teacher.parent]
    if not teacher.exists():
        subprocess.run(command, check=True, stdout=sys.stderr)
    return [run / "bin", run / "mle" / "checkpoint_best.pt", teacher]


def _trainer(args: argparse.Namespace, corpus: Path, generator: Path, teacher: Path, credit: str) -> Any:
    flags = f"--criterion scst_teacher --credit {credit} --teacher {shlex.quote(str(teacher))}"
    return recipes.trainer_of(args, corpus, flags, generator)


def _with_new_sentences(trainer: Any, work: Work) -> Work:
    """Training never shows the same batch twice running, so the teacher must not remember these."""

    def forgetting() -> None:
        _forget(trainer.get_criterion().teachers["next_step"])
        work()

    return forgetting


def _forget(teacher: Any) -> None:
    teacher.reader.sentence.cache_clear()
    teacher.reader.source.cache_clear()
    vars(teacher).pop("_reward", None)  # with its forecasts


def measure_training(args: argparse.Namespace, *models: Path) -> Iterator[Row | MemoryRow]:
    sequence, siblings = (_trainer(args, *models, credit) for credit in ("sequence", "siblings"))
    dataset, draw = sequence.task.dataset("train"), random.Random(1)
    batches = [
        dataset.collater([dataset[index] for index in draw.sample(range(len(dataset)), INPUTS)])
        for _ in range(args.recipe_batches)
    ]
    rewards = _with_new_sentences(sequence, recipes.rewards_alone(sequence, batches))
    of_texts, of_siblings = (
        _with_new_sentences(trainer, recipes.updates(trainer, batches)) for trainer in (sequence, siblings)
    )
    yield compare("A `next_step` reward", rewards, "its `--credit sequence` update", of_texts, args.repeats)
    yield compare("`--credit siblings` update", of_siblings, "`--credit sequence`", of_texts, args.repeats)
    if not args.no_memory:
        usual, tenfold = (recipes.peak_at_length(siblings, batches[0], times) for times in (1, 10))
        yield MemoryRow("`--credit siblings` update", usual, tenfold)


class Decoder:
    """The part of fairseq-generate that its own timer covers, on the first recipes of the test set."""

    def __init__(self, args: argparse.Namespace, corpus: Path, path: Path, beam: int, **guide: Any) -> None:
        self.task, model = restoring.restore(path, corpus)
        self.models = [place_model(model, args)]
        for name, value in guide.items():
            setattr(self.task.cfg, name, value)
        self.generator = self.task.build_generator(self.models, Namespace(beam=beam, **LIMIT))
        self.task.load_dataset("test")
        dataset = self.task.dataset("test")
        items = [dataset[index] for index in range(min(args.guided_recipes, len(dataset)))]
        starts = range(0, len(items), recipes.BATCH)
        self.batches = [place_batch(dataset.collater(items[at : at + recipes.BATCH]), args) for at in starts]

    def __call__(self) -> int:
        """The number of tokens written."""
        if teacher := getattr(self.generator, "teacher", None):
            _forget(teacher)
        found = (self.task.inference_step(self.generator, self.models, batch) for batch in self.batches)
        return sum(len(hypotheses[0]["tokens"]) for batch in found for hypotheses in batch)


def measure(args: argparse.Namespace) -> Iterator[Row | MemoryRow]:
    corpus, generator, teacher = trained_models(args)
    yield from measure_training(args, corpus, generator, teacher)
    guided = Decoder(args, corpus, generator, 1, guide=str(teacher), guide_candidates=CANDIDATES)
    beam = Decoder(args, corpus, generator, CANDIDATES)
    work = f"Guided decoding, {CANDIDATES} candidates ({guided() / beam():.2f}x the tokens)"
    yield compare(work, guided, f"`--beam {CANDIDATES}`", beam, args.repeats)
