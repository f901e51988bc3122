"""What a next-step teacher adds to stories. The data are train.jsonl[.xz], valid.jsonl and test.jsonl.

A record is `{"sentences": [...]}`, and its first sentence is the prompt.
"""

from benchmarks.results.recipes import FILES, GENERATOR, TEACHER
from benchmarks.results.runner import Row, Table, decaying

NEXT_STEP = (
    f"{TEACHER} --order next_step --batch-size 48 --clip-norm 1 --dropout 0.1 {decaying(5e-3, 2400, 50)}"
)


def table() -> Table:
    models = {
        "next_step": f"{NEXT_STEP} {decaying(5e-3, 1200, 50)}",
        "checklist": f"{GENERATOR} --task document_generation --arch recipe_checklist "
        f"--criterion cross_entropy {decaying(5e-3, 1500, 100)}",
    }
    blocked = "--beam 1 --max-len-b 70 --batch-size 128 --no-repeat-ngram-size 3"
    rows = {
        "no-repeat": Row("checklist", blocked),
        "candidates": Row("checklist", f"{blocked} --guide-candidates 4"),
        "guided": Row("checklist", f"{blocked} --guide {{next_step}}"),
    }
    prepare = f"documents {FILES} --text-field sentences --source-sentences 1 --vocab-size 4000"
    return Table(prepare, models, rows, "--preset documents --ref {bin}/{split}.ref")
