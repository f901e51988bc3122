"""Free samples, and infills. The data are train.txt[.xz], valid.txt and test.txt, tokenised."""

import re
import subprocess
from pathlib import Path

from benchmarks.results.runner import Row, Run, Table
from benchmarks.results.tree_settings import (
    DIALOGUES,
    INSERTION,
    ORACLES,
    POLICY,
    budget,
    imitating,
    small_run,
)

SAMPLES = 1000
ON_TEMPLATES = {
    "insertion": "--oracle phrases --template-rate 0.75 --gap-order in_turn",
    "insertion-left_right": "--oracle left_right --template-rate 0.9 --gap-order in_turn",
    "insertion-uniform": "--oracle uniform --template-rate 0.9",
    "insertion-annealed": "--oracle annealed --template-rate 0.9",
}


def table() -> Table:
    updates = budget(600)
    policy = f"--task tree_language_modeling {POLICY} {small_run(updates)}"
    models = {oracle: f"{policy} {imitating(oracle, updates)}" for oracle in ORACLES}
    sampling = f"--sampling --beam 1 --num-samples {SAMPLES} --seed 1 --batch-size 128 --print-alignment"
    rows = {model: Row(model, sampling) for model in models} | {"held-out": Row(write=_real_sentences)}
    shown = list(rows)
    insertion = f"--task tree_language_modeling {INSERTION} {small_run(updates)} --criterion coaching_kl"
    for model, flags in ON_TEMPLATES.items():
        models[model], rows[model] = f"{insertion} {flags}", Row(model, sampling)
    rows |= {f"{model}-top10": Row(model, f"{sampling} --sampling-topk 10") for model in models}
    evaluate = "--preset samples --ref {bin}/valid.txt --train {bin}/train.txt"
    return Table(DIALOGUES, models, rows, evaluate, shown, after=_show_texts)


def _real_sentences(run: Run, split: str, file: Path) -> None:
    lines = (run.bin / f"{split}.txt").read_text("utf-8").splitlines(keepends=True)
    file.write_text("".join(lines[:SAMPLES]), "utf-8")


def _show_texts(run: Run) -> None:
    for model in run.table.models:
        if (output := run.out / f"{model}.test.out").exists():
            for text in re.findall(r"^H-[012]\t.*\t(.*)", output.read_text("utf-8"), re.MULTILINE):
                print(f"{model}: {text}", flush=True)
    if (run.out / "uniform" / "done").exists():
        script = str(Path(__file__).parents[1] / "infilling.py")
        subprocess.run(["python", script, *run.arguments("{uniform} {bin}/test.txt")], check=True)
