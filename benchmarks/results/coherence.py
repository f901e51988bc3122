"""What a next-step teacher adds to recipes. The data are those of the `recipes` table.

With ROW@SEED, the teacher, the generator and its fine-tuning all take that seed.
"""

from benchmarks.results.recipes import EVALUATE, FILES, GENERATOR, OVERLAP_REWARD, TEACHER
from benchmarks.results.runner import Row, Table, decaying, validating_every

NEXT_STEP = (
    f"{TEACHER} --order next_step --batch-size 48 --clip-norm 1 --dropout 0.1 {decaying(5e-3, 2400, 50)}"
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
    # Lengths and the guide's settings were chosen on the validation set.
    decoding = "--max-len-b 100 --batch-size 64 --unkpen 99"
    greedy, blocked = f"{decoding} --beam 1", "--no-repeat-ngram-size 4"
    samples = f"{decoding} --sampling --temperature 0.5 --beam 4 --nbest 4 --min-len 45 {blocked}"
    candidates, guided = f"{greedy} --guide-candidates 4 {blocked}", f"{greedy} --guide {{next_step}}"
    rerank = "rerank --hyp {output}"
    rows = {
        "overlap-candidates": Row("overlap", f"{candidates} --guide-end-bias=-0.5"),
        "overlap-guided": Row("overlap", f"{guided} --guide-end-bias=-2.5"),
        "overlap": Row("overlap", greedy),
        "candidates": Row("checklist", f"{candidates} --guide-end-bias=-1"),
        "guided": Row("checklist", guided),
        "consensus": Row("checklist", samples, then=f"{rerank} --overlap rouge_l"),
        "reranked": Row(
            "checklist", samples, then=f"{rerank} --teacher {{next_step}} --src {{bin}}/{{split}}.jsonl"
        ),
        "greedy": Row("checklist", greedy),
        "length": Row("checklist", f"{greedy} --min-len 45"),
        "length-no-repeat": Row("checklist", f"{greedy} --min-len 45 {blocked}"),
    }
    shown = [f"{name}{seed}" for name in rows for seed in ("", "@2", "@3")]
    once = {name: Row(name, greedy) for name in ("taught", "paper")}
    once["taught-guided"] = Row("taught", f"{guided} --guide-end-bias=-2.5")
    prepare = f"recipes --max-words 80 --vocab-size 2000 --allow-skips {FILES}"
    return Table(prepare, models, rows | once, EVALUATE, [*shown, *once])
