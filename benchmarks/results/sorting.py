"""Teachers on a pretrained encoder sort shuffled stories. The data are those of the `stories` table."""

import json
import random
from pathlib import Path

from benchmarks.results.recipes import FILES, TEACHER
from benchmarks.results.runner import Row, Run, Table, decaying
from fairseq_coherence.files.text import read_lines

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"


def table() -> Table:
    teacher = (
        f"{TEACHER} --order next_step --clip-norm 1 --dropout 0.2 "
        "--encoder-embed-dim 64 --encoder-hidden-size 128 --sentence-encoder"
    )
    frozen = f"--batch-size 48 {decaying(3e-3, 3000, 50)}"
    models = {
        "frozen": f"{teacher} {MINILM} --sentence-cache {{out}}/minilm.cache {frozen}",
        "finetuned": f"{teacher} {MINILM} --finetune-sentence-encoder --finetune-from-model {{frozen}} "
        f"--batch-size 16 --max-valid-steps 10 {decaying(1e-4, 400, 20)}",
        "mpnet": f"{teacher} {MPNET} --sentence-cache {{out}}/mpnet.cache {frozen}",
    }
    return Table(
        f"documents {FILES} --text-field sentences --vocab-size 8000",
        models,
        {model: _sorted_by(model) for model in models},
        "--preset ordering --ref {out}/{split}.gold",
        before=_write_shuffles,
    )


def _sorted_by(model: str) -> Row:
    def write(run: Run, split: str, file: Path) -> None:
        file.write_text(run.command(f"sort --teacher {{{model}}} {{out}}/{split}.shuffled"), "utf-8")

    return Row(write=write)


def _write_shuffles(run: Run) -> None:
    for split in ("valid", "test"):
        stories = [json.loads(line)["sentences"] for line in read_lines(run.data / f"{split}.jsonl")]
        draw = random.Random(1)
        shuffles = [draw.sample(story, len(story)) for story in stories]
        for kind, texts in (("gold", stories), ("shuffled", shuffles)):
            lines = "".join("\t".join(text) + "\n" for text in texts)
            (run.out / f"{split}.{kind}").write_text(lines, "utf-8")
