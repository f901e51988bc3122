"""What the tree tables share. $UPDATES changes the length of every training, and $DROPOUT its dropout."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.results.runner import Failure, Run, decaying
from fairseq_coherence.tree.structure import Tree

ORACLES = ("left_right", "uniform", "annealed")
DIALOGUES = (
    "dialogues {data}/train.txt* --valid {data}/valid.txt --test {data}/test.txt "
    "--tokenizer none --vocab-size 4000"
)
BY_BLEU = "--eval-bleu --eval-tokenized-bleu --best-checkpoint-metric bleu --maximize-best-checkpoint-metric"
SELF_CRITICAL = f"--criterion scst_teacher --reward bleu4 {decaying(3e-4, 200, 20)}"
POLICY = "--arch tree_transformer --slot-context on"
INSERTION = "--arch insertion_tree"
SMALL = " ".join(
    f"--{side}-embed-dim 128 --{side}-ffn-embed-dim 512 --{side}-layers 2 --{side}-attention-heads 4"
    for side in ("encoder", "decoder")
)
WITH_TREES = "--print-step --print-alignment"


def budget(default: int) -> int:
    return int(os.environ.get("UPDATES", default))


def small_run(updates: int, schedule: str = "") -> str:
    """The size and the schedule. A run that sees each sentence only a few times has no use for dropout."""
    dropout = os.environ.get("DROPOUT", 0.1 if updates > 2000 else 0)
    return (
        f"{SMALL} --dropout {dropout} --adam-betas (0.9,0.98) --batch-size 64 "
        f"--clip-norm 1 {schedule or decaying(3e-3, updates, 200)}"
    )


def imitating(oracle: str, updates: int) -> str:
    """beta and rho fall over the middle half of the updates."""
    start, end = updates // 4, updates * 3 // 4
    return (
        f"--criterion coaching_kl --oracle {oracle} "
        f"--anneal-start {start} --anneal-end {end} --rollin-start {start} --rollin-end {end}"
    )


def coaching_from(prior: str, updates: int) -> str:
    return f"{imitating('annealed', updates)} --oracle-prior {prior}"


def passes_and_span(output: Path) -> dict[str, float]:
    """Means over an output of fairseq-generate. A left-to-right model takes a pass for each of its scores."""

    def lines(kind: str) -> list[str]:
        return re.findall(rf"^{kind}-\d+\t(.*)", output.read_text("utf-8"), re.MULTILINE)

    passes = [int(line) for line in lines("I")] or [len(line.split()) for line in lines("P")]
    spans = [span for line in lines("A") if (span := Tree.from_alignment(line).mean_span)]
    return {name: fmean(values) for name, values in (("passes", passes), ("mean_span", spans)) if values}


def decode_typed(run: Run, model: str, flags: str, lines: Sequence[str], file: Path) -> Path:
    """Type `lines` into fairseq-interactive, and write one text a line to `file`, unless it is there."""
    if file.exists():
        return file
    task = re.findall(r"--task (\S+)", run.table.models[model])[-1]
    common = f"{{bin}} --user-dir fairseq_coherence --task {task} --path {{{model}}}"
    arguments = run.arguments(f"{common} --buffer-size 1000 --batch-size 64 {flags}")
    typed = "".join(f"{line}\n" for line in lines)
    result = subprocess.run(
        ["fairseq-interactive", *arguments], input=typed, capture_output=True, encoding="utf-8"
    )
    if result.returncode:
        raise Failure(f"fairseq-interactive failed: {result.stderr[-500:]}")
    texts = re.findall(r"^H-\d+\t.*\t(.*\n)", result.stdout, re.MULTILINE)
    partial = file.with_suffix(".partial")
    partial.write_text("".join(texts), "utf-8")
    return partial.replace(file)
