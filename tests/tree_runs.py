"""Toy corpora and tree policies that many tests share. conftest.py loads these fixtures."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from tests import toy
from tests.commands import coherence, fairseq, train

# At a constant rate, the last few updates would decide how good a checkpoint is.
SETTLING = "--force-anneal 20 --lr-shrink 0.8"
QUIETLY = f"--max-update 100 {SETTLING} --disable-validation --save-interval 99"


@dataclass
class Run:
    data: Path
    task: str
    folder: Path
    log: list

    @property
    def checkpoint(self):
        return self.folder / "checkpoint_last.pt"

    @property
    def flags(self):
        return f"{self.data} --task {self.task} --path {self.checkpoint}"


@pytest.fixture(scope="session")
def sentences(tmp_path_factory):
    """A corpus of `prepare dialogues`. The last test sentence has two unknown words."""
    folder = tmp_path_factory.mktemp("sentences")
    splits = {**toy.SPLITS, "test": [*toy.SPLITS["test"], "the zebra sees okapis ."]}
    files = {split: toy.write_lines(folder / f"{split}.txt", lines) for split, lines in splits.items()}
    held_out = f"--valid {files['valid']} --test {files['test']}"
    coherence(f"prepare dialogues {files['train']} {held_out} --destdir {folder}/bin --json").json()
    return folder / "bin"


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    """A corpus of fairseq-preprocess. The split `test1` has empty lines and fairseq's own symbols."""
    folder = tmp_path_factory.mktemp("pairs")
    for split, lines in {**toy.SPLITS, "odd": ["", "cat", "<pad> </s> <s> dog", "zebra okapi"]}.items():
        toy.write_lines(folder / f"{split}.en", lines)
        toy.write_lines(folder / f"{split}.de", map(toy.foreign, lines))
    splits = f"--trainpref {folder}/train --validpref {folder}/valid --testpref {folder}/test,{folder}/odd"
    fairseq("preprocess", f"-s de -t en {splits} --destdir {folder}/bin")
    return folder / "bin"


def build(data, task="word_reordering", arch="tree_lstm", task_flags=(), **model_flags):
    """A task and its model, without a command's start-up time."""
    from fairseq import tasks
    from omegaconf import OmegaConf

    task = tasks.setup_task(
        OmegaConf.create({"_name": task, "data": str(data), "seed": 1, **dict(task_flags)})
    )
    sizes = {"decoder_embed_dim": 4, "decoder_layers": 1} | (
        {"decoder_hidden_size": 4} if arch == "tree_lstm" else {}
    )
    return task, task.build_model(OmegaConf.create({"_name": arch, **sizes, **model_flags}))


def trained(factory, data, task, flags):
    folder = factory.mktemp(task)
    return Run(
        data,
        task,
        folder,
        train(f"{data} --task {task} {toy.LEARNING} --dropout 0 {flags} --save-dir {folder}"),
    )


@pytest.fixture(scope="session")
def reordering(tmp_path_factory, sentences):
    """Annealed, and with no end head."""
    schedules = "--anneal-start 8 --anneal-end 32 --rollin-start-epoch 2 --rollin-end-epoch 8"
    bleu = "--eval-bleu --best-checkpoint-metric bleu --maximize-best-checkpoint-metric"
    rarely = "--validate-interval 13 --save-interval 13"
    flags = f"{toy.LSTM} --end-head off {schedules} {bleu} {rarely} {SETTLING} --max-epoch 26"
    return trained(tmp_path_factory, sentences, "word_reordering", flags)


@pytest.fixture(scope="session")
def language_model(tmp_path_factory, sentences):
    flags = f"{toy.transformer()} --slot-context on --oracle uniform {QUIETLY}"
    return trained(tmp_path_factory, sentences, "tree_language_modeling", flags)


@pytest.fixture(scope="session")
def translation(tmp_path_factory, pairs):
    flags = "--level-parallel on --slot-context on --anneal-end 60 --rollin-end 60"
    return trained(
        tmp_path_factory,
        pairs,
        "tree_translation",
        f"{toy.transformer()} {flags} {QUIETLY}",
    )
