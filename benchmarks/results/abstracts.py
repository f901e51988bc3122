"""What a next-step teacher adds to abstracts. The data are train.jsonl[.xz], valid.jsonl and test.jsonl.

A record is `{"title": ..., "abstract": ...}`.
"""

from benchmarks.results.recipes import FILES, GENERATOR, TEACHER
from benchmarks.results.runner import Row, Table, best_of, decaying, validating_every


def table() -> Table:
    teacher = f"{TEACHER} --order next_step --clip-norm 1 --dropout 0.1 {decaying(5e-3, 1200, 50)}"
    generator = f"{GENERATOR} --task document_generation --arch recipe_checklist --batch-size 8"
    rewarded = (
        f"{generator} --criterion scst_teacher --finetune-from-model {{checklist}} --batch-size-valid 128 "
        f"{decaying(1e-3, 200, 5)} {validating_every(200)}"
    )
    pretrained = {
        "next_step": teacher,
        "no_plan": f"{teacher} --plan off",
        "checklist": f"{generator} --criterion cross_entropy {decaying(6e-3, 4300, 100)}",
    }
    models = pretrained | {
        "siblings": f"{rewarded} --teacher {{next_step}}",
        "siblings-no-plan": f"{rewarded} --teacher {{no_plan}}",
    }
    greedy = "--beam 1 --max-len-b 170 --batch-size 64"
    blocked = f"{greedy} --no-repeat-ngram-size 4"
    lengths = best_of("order_f1", *(f"--min-len {length}" for length in (1, 90, 120)))
    end_biases = best_of("order_f1", *(f"--guide-end-bias={bias}" for bias in (-2, -3.5, -7)))
    rows = {
        "tuned": Row("checklist", blocked, lengths),
        "greedy": Row("checklist", greedy),
        "siblings": Row("siblings", greedy),
        "siblings-no-plan": Row("siblings-no-plan", greedy),
        "candidates": Row("checklist", f"{blocked} --guide-candidates 4", end_biases),
        "guided": Row("checklist", f"{blocked} --guide {{next_step}}", end_biases),
        "guided-no-plan": Row("checklist", f"{blocked} --guide {{no_plan}}", end_biases),
    }
    prepare = (
        f"documents {FILES} --source-field title --text-field abstract --vocab-size 3000 "
        "--max-words 170 --allow-skips"
    )
    evaluate = "--preset documents --cider-sigma 6 --ref {bin}/{split}.ref"
    return Table(prepare, models, rows, evaluate, shared=list(pretrained))
