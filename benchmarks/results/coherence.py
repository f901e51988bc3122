"""What a next-step teacher adds to recipes. The data are those of the `recipes` table.

With ROW@SEED, the teacher, the generator and its fine-tuning all take that seed.
"""

from benchmarks.results.recipes import EVALUATE, FILES, GENERATOR, OVERLAP_REWARD, TEACHER
from benchmarks.results.runner import Row, Table, decaying, validating_every

NEXT_STEP = (
    f"{TEACHER} --order next_step --batch-size 48 --clip-norm 1 --dropout 0.1 {decaying(5e-3, 1200, 50)}"
)


def table() -> Table:
    checklist = f"{GENERATOR} --arch recipe_checklist"
    reward = (
        f"{checklist} --finetune-from-model {{checklist}} --batch-size 8 {decaying(3e-4, 1000, 20)} "
        f"{validating_every(500)} --criterion scst_teacher --reward"
    )
    models = {
        "next_step": NEXT_STEP,
        "relative": f"{TEACHER} --order relative {decaying(2e-3, 400, 20)}",
        "checklist": f"{checklist} --criterion cross_entropy {decaying(4e-3, 4000, 100)}",
        "overlap": f"{reward} {OVERLAP_REWARD}",
        "taught": f"{reward} {OVERLAP_REWARD}+0.2*next_step --teacher {{next_step}}",
        "paper": f"{reward} relative_order+bleu4 --teacher {{relative}}",
    }
    rows = {name: Row(name, "--beam 1") for name in ("checklist", "overlap", "taught", "paper")}
    return Table(f"recipes --max-words 80 --vocab-size 2000 {FILES}", models, rows, EVALUATE)
