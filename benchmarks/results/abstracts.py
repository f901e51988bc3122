"""What a next-step teacher adds to abstracts. The data are train.jsonl[.xz], valid.jsonl and test.jsonl.

A record is `{"title": ..., "abstract": ...}`.
"""

from benchmarks.results.recipes import FILES, GENERATOR, TEACHER
from benchmarks.results.runner import Row, Table, decaying


def table() -> Table:
    models = {
        "next_step": f"{TEACHER} --order next_step --clip-norm 1 --dropout 0.1 {decaying(5e-3, 1200, 50)}",
        "checklist": f"{GENERATOR} --task document_generation --arch recipe_checklist --batch-size 8 "
        f"--criterion cross_entropy {decaying(6e-3, 4300, 100)}",
    }
    blocked = "--beam 1 --max-len-b 170 --batch-size 64 --no-repeat-ngram-size 4"
    # For each search, the best of a few settings by `order_f1` on 100 validation abstracts.
    guide = "--guide {next_step} --guide-weight 0.3 --guide-margin 0 --guide-end-bias=-3"
    rows = {
        "candidates": Row("checklist", f"{blocked} --guide-candidates 4 --guide-end-bias=-2"),
        "guided": Row("checklist", f"{blocked} {guide}"),
        "length": Row("checklist", f"{blocked} --min-len 120"),
    }
    prepare = (
        f"documents {FILES} --source-field title --text-field abstract --vocab-size 3000 "
        "--max-words 170 --allow-skips"
    )
    return Table(prepare, models, rows, "--preset documents --cider-sigma 6 --ref {bin}/{split}.ref")
