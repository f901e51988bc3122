import fcntl
import json
from functools import cached_property

import torch

from fairseq_coherence.recipes.synthetic import synthetic_recipes
from tests.commands import coherence, train

SIZES = "--encoder-embed-dim 24 --encoder-hidden-size 12 --decoder-embed-dim 24 --decoder-hidden-size 48"
GENERATOR = f"--task recipe_generation --arch recipe_gru {SIZES} --dropout 0.1 --batch-size 8"
TEACHER = (
    "--task sentence_order --arch order_teacher --criterion sentence_order "
    "--encoder-embed-dim 16 --encoder-hidden-size 16 --batch-size 16 --lr 1e-2"
)
AT_THE_END = "--validate-interval 9999 --save-interval 9999"


def write_recipes(path, recipes):
    path.write_text("".join(json.dumps(recipe.to_json()) + "\n" for recipe in recipes), encoding="utf-8")
    return path


def weights(checkpoint):
    return torch.load(checkpoint, weights_only=True)["model"]


def last(logs, prefix):
    return {key: float(value) for key, value in [log for log in logs if f"{prefix}_loss" in log][-1].items()}


def once(marker, make):
    """What `make` returns, as JSON. Of the test processes that ask, one makes it and the others wait."""
    with open(marker, "a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if not marker.read_text():
            print(json.dumps(make()), file=file, flush=True)
        return json.loads(marker.read_text())


class RecipeRun:
    """All test processes share the folder."""

    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "bin"
        self.logs = {}
        assert once(folder / "prepared", self._prepare) == 0
        self.references = (self.bin / "test.ref").read_text().splitlines()

    def _prepare(self):
        recipes = write_recipes(self.folder / "recipes.jsonl", synthetic_recipes(220))
        return coherence(f"prepare recipes {recipes} --destdir {self.bin}").code

    def trained(self, name, flags):
        arguments = f"{self.bin} {flags} {AT_THE_END} --save-dir {self.folder / name}"
        self.logs[name] = once(self.folder / f"{name}.log", lambda: train(arguments))
        return self.folder / name / "checkpoint_best.pt"

    @cached_property
    def teacher(self):
        return self.trained("teacher", f"{TEACHER} --order relative --max-update 120")

    @cached_property
    def absolute_teacher(self):
        return self.trained("absolute", f"{TEACHER} --order absolute --max-update 40")

    @cached_property
    def writer(self):
        return self.trained("writer", f"{GENERATOR} --criterion cross_entropy --lr 2e-2 --max-update 150")

    def finetune(self, save_dir, flags, updates=2):
        return train(
            f"{self.bin} {GENERATOR} --criterion scst_teacher --finetune-from-model {self.writer} --lr 1e-3 "
            f"{AT_THE_END} --max-update {updates} --save-dir {save_dir} {flags}"
        )
