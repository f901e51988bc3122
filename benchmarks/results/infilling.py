"""Infilling with half of each sentence's words hidden, by the models of the `samples` table.

$SENTENCES=N keeps the first N validation and test sentences (500).
"""

import json
import os
import random
import re
from pathlib import Path

from benchmarks.results import samples
from benchmarks.results.runner import Row, Run, Table
from benchmarks.results.tree_settings import DIALOGUES, ORACLES, decode_typed

SEARCHES = [
    f"--beam {beam} --end-threshold {threshold}"
    for beam, thresholds in ((1, (0.5, 0.6, 0.7)), (5, (0.5, 0.7, 0.8)))
    for threshold in thresholds
]
HELD_TO_TEMPLATE = [
    f"{search} --template-order {order}" for search in SEARCHES for order in ("any", "fixed_first")
]


def table() -> Table:
    rows = {
        **{f"{oracle}-filled": _best_decoding(oracle, HELD_TO_TEMPLATE) for oracle in ORACLES},
        **{f"{model}-filled": _best_decoding(model, SEARCHES) for model in samples.ON_TEMPLATES},
        "unfilled": Row(write=_fixed_words_alone),
    }
    evaluate = "--preset translation --only bleu,bp,chrf --tokenize none --ref {out}/{split}.ref"
    return Table(DIALOGUES, samples.table().models, rows, evaluate)


def _templates(run: Run, split: str) -> list[str]:
    """A run of hidden words is one gap. The sentences themselves are written as the references."""
    lines = (
        (run.bin / f"{split}.txt").read_text("utf-8").splitlines()[: int(os.environ.get("SENTENCES", 500))]
    )
    (run.out / f"{split}.ref").write_text("".join(f"{line}\n" for line in lines), "utf-8")
    rng, templates = random.Random(1), []
    for words in map(str.split, lines):
        hidden = rng.sample(range(len(words)), len(words) // 2)
        masked = " ".join("___" if at in hidden else word for at, word in enumerate(words))
        templates.append(re.sub(r"___( ___)+", "___", masked))
    return templates


def _best_decoding(model: str, options: list[str]) -> Row:
    """A row that decodes in whichever way has the best validation BLEU."""

    def write(run: Run, split: str, file: Path) -> None:
        def fill(flags: str, split: str, file: Path) -> Path:
            return decode_typed(run, model, f"--max-len-b 40 {flags}", _templates(run, split), file)

        tried = {
            flags: fill(flags, "valid", run.out / f"{model}.option{number}.valid.out")
            for number, flags in enumerate(options)
        }
        systems = json.loads(run.evaluate(tried, "valid", "--only bleu"))["systems"]
        best = max(systems, key=lambda system: system["scores"]["bleu"])["name"]
        print(f"{model}: {best}")
        fill(best, split, file)

    return Row(write=write)


def _fixed_words_alone(run: Run, split: str, file: Path) -> None:
    texts = (" ".join(template.replace("___", "").split()) for template in _templates(run, split))
    file.write_text("".join(f"{text}\n" for text in texts), "utf-8")
