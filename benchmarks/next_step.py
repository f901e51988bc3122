"""What a next-step teacher costs: as a reward in self-critical training, and as a guide in decoding."""

import argparse
import shlex
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import recipes
from benchmarks.harness import Row, compare, place_batch, place_model
from fairseq_coherence import restoring

CANDIDATES = 4
LIMIT = {"max_len_b": 120}  # for both sides; the small example keeps recipes of up to 80 words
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


def measure_reward(args: argparse.Namespace, corpus: Path, generator: Path, teacher: Path) -> Row:
    flags = f"--criterion scst_teacher --reward next_step --teacher {shlex.quote(str(teacher))}"
    trainer = recipes.trainer_of(args, corpus, flags, generator)
    batches = recipes.training_batches(trainer.task, args.recipe_batches)
    rewards = recipes.rewards_alone(trainer, batches)
    reader = trainer.get_criterion().teachers["next_step"].reader

    def with_new_sentences(work: Any) -> None:
        """Training never shows the same batch twice running, so the teacher must not remember these."""
        reader.sentence.cache_clear()
        reader.source.cache_clear()
        work()

    return compare(
        "A `next_step` reward",
        lambda: with_new_sentences(rewards),
        "its `scst_teacher` update",
        lambda: with_new_sentences(recipes.updates(trainer, batches)),
        args.repeats,
    )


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
            teacher.reader.sentence.cache_clear()
        found = (self.task.inference_step(self.generator, self.models, batch) for batch in self.batches)
        return sum(len(hypotheses[0]["tokens"]) for batch in found for hypotheses in batch)


def measure(args: argparse.Namespace) -> Iterator[Row]:
    corpus, generator, teacher = trained_models(args)
    yield measure_reward(args, corpus, generator, teacher)
    guided = Decoder(args, corpus, generator, 1, guide=str(teacher), guide_candidates=CANDIDATES)
    beam = Decoder(args, corpus, generator, CANDIDATES)
    work = f"Guided decoding, {CANDIDATES} candidates ({guided() / beam():.2f}x the tokens)"
    yield compare(work, guided, f"`--beam {CANDIDATES}`", beam, args.repeats)
