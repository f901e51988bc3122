"""The relative-order teachers of the `recipes` table, in its folders, and their rewards for its rows."""

import subprocess
from collections.abc import Sequence

from benchmarks.results.recipes import table
from benchmarks.results.runner import Run

__all__ = ["table", "tabulate"]


def tabulate(run: Run, name: str, rows: Sequence[str], split: str) -> str:
    run.prepare()
    lines = []
    for teacher in ("teacher", "contrastive-teacher"):
        validate = run.arguments(
            "fairseq-validate {bin} --user-dir fairseq_coherence --task sentence_order "
            f"--path {{{teacher}}} "
            f"--valid-subset {split} --batch-size 32 --num-workers 0 --log-format simple"
        )
        log = subprocess.run(
            validate, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True
        )
        flags = f"--teacher {{{teacher}}} --ref {{bin}}/{split}.ref"
        lines += [f"== {teacher}", log.stdout.splitlines()[-1], run.command(f"audit {flags}").rstrip()]
        for row in rows:
            summary = run.command(f"score --summary {flags} {{out}}/{row}.{split}.out")
            lines.append(f"{row}: {summary.rstrip()}")
    return "\n".join(lines)
