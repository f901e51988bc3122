"""What a next-step teacher adds to `t5-small`, on the data of the `recipes` table.

A second teacher judges every row. It has another encoder, and is trained on recipes that are too long for the
corpus of the first.
"""

import itertools
import json
from collections.abc import Sequence

from benchmarks.results.recipes import EVALUATE, FILES, OVERLAP_REWARD, TEACHER
from benchmarks.results.runner import Row, Run, Table, decaying, validating_every
from benchmarks.results.sorting import MINILM
from benchmarks.results.stories import NEXT_STEP
from fairseq_coherence.files.text import read_lines

JUDGES_RECIPES, JUDGES_WORDS = 2200, range(81, 91)
DISTILLED_RECIPES = 420
TEMPERATURE = 0.7


def table() -> Table:
    t5 = (
        "--task recipe_generation --arch pretrained --pretrained google-t5/t5-small --dropout 0 "
        "--clip-norm 1 --log-interval 5 --max-valid-steps 4"
    )
    further = (
        f"{t5} --finetune-from-model {{t5}} --batch-size 4 {decaying(3e-4, 50, 5)} {validating_every(50)}"
    )
    rewarded = (
        f"{further} --criterion scst_teacher --baseline leave_one_out --sample-temperature {TEMPERATURE} "
        "--credit sequence --max-rollout-tokens 110 --reward"
    )
    models = {
        "next_step": NEXT_STEP,
        "judge": f"{{other-recipes}} {TEACHER} --order next_step --sentence-encoder {MINILM} --clip-norm 1 "
        f"--dropout 0.2 --batch-size 24 {decaying(3e-3, 400, 30)}",
        "t5": f"{t5} --criterion cross_entropy --batch-size 8 {decaying(1.5e-3, 300, 10)} "
        f"{validating_every(100)}",
        "t5-control": f"{further} --criterion cross_entropy",
        "t5-rewarded": f"{rewarded} next_step --teacher {{next_step}}",
        "t5-overlap": f"{rewarded} {OVERLAP_REWARD}",
        "t5-taught": f"{rewarded} {OVERLAP_REWARD}+0.2*next_step --teacher {{next_step}}",
        "t5-distilled": f"{{guided-recipes}} {further} --criterion cross_entropy --batch-size 8",
    }
    sampled = f"--sampling --temperature {TEMPERATURE} --beam 1 --max-len-b 110 --batch-size 32"
    rows = {
        "t5-sampled": Row("t5", sampled),
        "t5-candidates": Row("t5", f"{sampled} --guide-candidates 4 --guide-end-bias=-1.5"),
        "t5-guided": Row("t5", f"{sampled} --guide {{next_step}}"),
        **{name: Row(name, sampled) for name in models if name.startswith("t5-")},
    }
    corpora = {
        "other-recipes": "prepare recipes {out}/other-recipes.jsonl --held-out 50",
        "few-recipes": "prepare recipes {out}/few-recipes.jsonl --held-out 10",
        "guided-recipes": "distill {few-recipes} --path {t5} --guide {next_step} --sampling "
        f"--temperature {TEMPERATURE} --max-len-b 110 --batch-size 32",
    }
    prepare = f"recipes --max-words 80 --vocab-size 2000 --allow-skips {FILES}"
    return Table(prepare, models, rows, EVALUATE, corpora=corpora, before=_write_subsets)


def tabulate(run: Run, name: str, rows: Sequence[str], split: str) -> str:
    """The usual table, and each row's mean score under both teachers."""
    lines = [run.tabulate(name, rows, split), "", "| Row | The teacher | The judge |", "|---|--:|--:|"]
    for row in rows or run.table.rows:
        flags = f"--summary --json {{out}}/{row}.{split}.out --src {{bin}}/{split}.jsonl"
        scores = (run.command(f"score {flags} --teacher {{{each}}}") for each in ("next_step", "judge"))
        lines.append(f"| `{row}` | {' | '.join(format(json.loads(s)['reward'], '.2f') for s in scores)} |")
    return "\n".join(lines)


def _write_subsets(run: Run) -> None:
    _write_recipes(run, "other-recipes", JUDGES_RECIPES, JUDGES_WORDS)
    _write_recipes(run, "few-recipes", DISTILLED_RECIPES, range(60))


def _write_recipes(run: Run, name: str, count: int, words: range) -> None:
    """The first `count` training recipes whose length is among `words`."""
    (source,) = run.arguments("{data}/train.jsonl*")
    lines = (line for line in read_lines(source) if len(json.loads(line)["instructions"].split()) in words)
    text = "".join(f"{line}\n" for line in itertools.islice(lines, count))
    (run.out / f"{name}.jsonl").write_text(text, "utf-8")
