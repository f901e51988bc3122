"""What a next-step teacher adds to recipes, as a reward and as a guide. The data are the `recipes` table's.

With ROW@SEED, the fine-tuning takes that seed. All seeds share the generator and the teachers.
UPDATES sets the generator's (8000).
"""

import json
import os
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

from benchmarks.results.recipes import EVALUATE, FILES, OVERLAP_REWARD, TEACHER
from benchmarks.results.runner import Row, Run, Table, best_of, decaying, validating_every
from benchmarks.results.table import compact, markdown

NEXT_STEP = (
    f"{TEACHER} --order next_step --batch-size 48 --clip-norm 1 --dropout 0 {decaying(5e-3, 2000, 50)}"
)
GENERATOR = (
    "--task recipe_generation --arch recipe_checklist --clip-norm 1 --dropout 0 --encoder-embed-dim 96 "
    "--encoder-hidden-size 48 --decoder-embed-dim 96 --decoder-hidden-size 128 --log-interval 20"
)
# Each takes about the same processor time.
SIBLING_UPDATES, BLEU_UPDATES = 200, 500


def table() -> Table:
    generator_updates = int(os.environ.get("UPDATES", 8000))
    likelihood = f"{GENERATOR} --criterion cross_entropy --batch-size 32"

    def rewarded(rate: float, updates: int) -> str:
        return (
            f"{GENERATOR} --criterion scst_teacher --finetune-from-model {{checklist}} --batch-size 16 "
            f"--batch-size-valid 130 {decaying(rate, updates, 5)} {validating_every(updates)}"
        )

    pretrained = {
        "next_step": NEXT_STEP,
        "no_plan": f"{NEXT_STEP} --plan off",
        "judge": f"{TEACHER} --order relative --teacher-objective contrastive {decaying(3e-3, 300, 20)}",
        "checklist": f"{likelihood} {decaying(5e-3, generator_updates, 100)} {validating_every(500)}",
    }
    models = pretrained | {
        "siblings": f"{rewarded(1e-3, SIBLING_UPDATES)} --teacher {{next_step}}",
        "siblings-no-plan": f"{rewarded(1e-3, SIBLING_UPDATES)} --teacher {{no_plan}}",
        "bleu": f"{rewarded(1e-3, BLEU_UPDATES)} --reward {OVERLAP_REWARD} --rl-weight 0.7",
    }
    greedy = "--beam 1 --max-len-b 150 --batch-size 130"
    blocked = f"{greedy} --no-repeat-ngram-size 4"
    lengths = best_of("order_f1", *(f"--min-len {length}" for length in (1, 45, 55, 70)))
    rows = {
        "tuned": Row("checklist", blocked, lengths),
        "longer": Row("checklist", f"{blocked} --min-len 55"),  # about as long as the fine-tuned texts
        "greedy": Row("checklist", greedy),
        "bleu": Row("bleu", greedy),
        "siblings": Row("siblings", greedy),
        "guided": Row("checklist", f"{greedy} --guide {{next_step}}"),
        "siblings-no-plan": Row("siblings-no-plan", greedy),
        "guided-no-plan": Row("checklist", f"{greedy} --guide {{no_plan}}"),
    }
    shown = "tuned longer greedy bleu bleu@2 bleu@3 siblings siblings@2 siblings@3 guided".split()
    shown += ["siblings-no-plan", "guided-no-plan"]
    prepare = f"recipes --max-words 120 --vocab-size 2000 --allow-skips {FILES}"
    return Table(prepare, models, rows, EVALUATE, shown, shared=list(pretrained))


def tabulate(run: Run, name: str, rows: Sequence[str], split: str) -> str:
    """The usual table, the same for the longer half of the recipes, and both teachers' mean scores."""
    rows = rows or run.table.default_rows
    tables = [
        run.tabulate(name, rows, split),
        _longer_half(run, name, rows, split),
        _judged(run, rows, split),
    ]
    return "\n\n".join(tables)


def _longer_half(run: Run, name: str, rows: Sequence[str], split: str) -> str:
    references = (run.bin / f"{split}.ref").read_text("utf-8").splitlines()
    median = statistics.median(len(text.split()) for text in references)
    kept = [number for number, text in enumerate(references) if len(text.split()) > median]
    folder = run.out / "longer-half"
    folder.mkdir(exist_ok=True)

    def write(file: str, lines: Sequence[str]) -> Path:
        (folder / file).write_text("".join(f"{lines[number]}\n" for number in kept), "utf-8")
        return folder / file

    recipes = write("recipes.jsonl", (run.bin / f"{split}.jsonl").read_text("utf-8").split("\n"))
    outputs = {row: write(f"{row}.txt", _texts(run.output(row, split))) for row in rows}
    scores = compact(run.evaluate(outputs, split, f"--ref {write('ref', references)} --recipes {recipes}"))
    (run.out / f"{name}-longer-half{'' if split == 'test' else '.valid'}.json").write_text(f"{scores}\n")
    return markdown(json.loads(scores)["systems"])


def _texts(output: Path) -> list[str]:
    """What fairseq-generate wrote, in the corpus's order."""
    found = re.findall(r"^H-(\d+)\t\S+\t(.*)$", output.read_text("utf-8"), re.MULTILINE)
    return [text for _, text in sorted(found, key=lambda line: int(line[0]))]


def _judged(run: Run, rows: Sequence[str], split: str) -> str:
    """The judge is the paper's relative-order teacher, which compares each text with its reference."""
    lines = ["| Row | The teacher | The judge |", "|---|--:|--:|"]
    for row in rows:
        score = f"score --summary --json {{out}}/{row}.{split}.out"
        ours = run.command(f"{score} --teacher {{next_step}} --src {{bin}}/{split}.jsonl")
        judges = run.command(f"{score} --teacher {{judge}} --ref {{bin}}/{split}.ref")
        lines.append(f"| `{row}` | {json.loads(ours)['reward']:.2f} | {json.loads(judges)['reward']:.3f} |")
    return "\n".join(lines)
