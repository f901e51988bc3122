"""Small untrained models with their tasks, criterions and a batch of real size. They need no corpus."""

import copy
import json
import random
import shlex
from argparse import Namespace
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from fairseq import options, tasks

from fairseq_coherence.recipes.synthetic import synthetic_recipes
from tests import toy
from tests.commands import coherence, fairseq, train
from tests.recipe_run import write_recipes

BATCH = 32
SENTENCE_WORDS = 15
RELATIVE_TEACHER = Path(__file__).parents[1] / "tests" / "fixtures" / "v1" / "order_teacher.pt"


def _sizes(**sizes: int) -> str:
    sides = ("encoder", "decoder")
    return " ".join(f"--{side}-{name.replace('_', '-')} {n}" for side in sides for name, n in sizes.items())


TRANSFORMER = _sizes(embed_dim=16, ffn_embed_dim=16, layers=1, attention_heads=2) + " --dropout 0"
RECURRENT = _sizes(embed_dim=16, hidden_size=16) + " --dropout 0"
TEACHER = (
    "--task sentence_order --arch order_teacher --criterion sentence_order "
    "--encoder-embed-dim 16 --encoder-hidden-size 16 --dropout 0"
)
CORPUS_OF_TASK = {
    "sentence_order": "recipes",
    "recipe_generation": "recipes",
    "document_generation": "documents",
    "tree_translation": "pairs",
    "word_reordering": "pairs",
}


@dataclass
class Run:
    task: Any
    model: Any
    criterion: Any
    batch: dict[str, Any]

    def copy(self) -> "Run":
        return Run(self.task, copy.deepcopy(self.model), self.criterion, copy.deepcopy(self.batch))

    def loss(self) -> torch.Tensor:
        torch.manual_seed(1)
        return self.criterion(self.model.train(), self.batch)[0]


class TinyRuns:
    """Prepares each corpus and teacher in `folder`, when it is first asked for."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def recipes(self) -> Path:
        recipes = write_recipes(self.folder / "recipes.jsonl", synthetic_recipes(2 * BATCH))
        coherence(f"prepare recipes {recipes} --destdir {self.folder}/recipes --json").json()
        return self.folder / "recipes"

    @cached_property
    def pairs(self) -> Path:
        """Sentences of random words, whose frequencies follow Zipf's law."""
        draw, words = random.Random(1), range(1, 500)
        for side in ("de", "en"):
            lines = [
                " ".join(f"w{word}" for word in draw.choices(words, [1 / word for word in words], k=length))
                for length in draw.choices(range(5, SENTENCE_WORDS + 1), k=2 * BATCH)
            ]
            (self.folder / f"pairs.{side}").write_text("\n".join(lines) + "\n")
        splits = f"--trainpref {self.folder}/pairs --testpref {self.folder}/pairs"
        fairseq("preprocess", f"-s de -t en --joined-dictionary {splits} --destdir {self.folder}/pairs")
        return self.folder / "pairs"

    @cached_property
    def documents(self) -> Path:
        """Short ones, since a tiny tokeniser spells most words out."""
        records = [{"title": text[:7], "text": f"{text} Yes."} for text in toy.SENTENCES[: 2 * BATCH]]
        path = toy.write_lines(self.folder / "documents.jsonl", map(json.dumps, records))
        fields = "--source-field title --text-field text"
        coherence(f"prepare documents {path} {fields} --destdir {self.folder}/documents --json").json()
        return self.folder / "documents"

    @cached_property
    def next_step_teacher(self) -> Path:
        one_update = "--batch-size 2 --max-update 1 --disable-validation"
        train(f"{self.recipes} {TEACHER} --order next_step {one_update} --save-dir {self.folder}/teacher")
        return self.folder / "teacher" / "checkpoint_last.pt"

    def build(self, flags: str) -> Run:
        """`flags` are those of fairseq-train, without the corpus."""
        argv = shlex.split(flags)
        argv.insert(0, str(getattr(self, CORPUS_OF_TASK[argv[argv.index("--task") + 1]])))
        # Not converted to hydra's configuration, which takes longer than all the rest.
        args = options.parse_args_and_arch(options.get_training_parser(), argv)
        task = tasks.setup_task(args)
        torch.manual_seed(1)
        model = task.build_model(Namespace(**{**vars(args), "_name": args.arch}))
        criterion = task.build_criterion(args)
        task.load_dataset("train")
        dataset = task.dataset("train")
        return Run(task, model, criterion, dataset.collater([dataset[index] for index in range(BATCH)]))
