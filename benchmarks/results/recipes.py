"""The first paper's rewards. The data are train.jsonl[.xz], valid.jsonl and test.jsonl."""

from benchmarks.results.runner import Row, Table, best_of, decaying, validating_every

FILES = "{data}/train.jsonl* --valid {data}/valid.jsonl --test {data}/test.jsonl"
TEACHER = "--task sentence_order --arch order_teacher --criterion sentence_order --batch-size 32"
GENERATOR = (
    "--task recipe_generation --clip-norm 1 --dropout 0.1 --batch-size 32 --encoder-embed-dim 128 "
    "--encoder-hidden-size 128 --decoder-embed-dim 128 --decoder-hidden-size 128 --log-interval 20"
)
OVERLAP_REWARD = "2*bleu1+2*bleu4"
EVALUATE = "--preset recipes --cider-sigma 6 --ref {bin}/{split}.ref --recipes {bin}/{split}.jsonl"


def table() -> Table:
    teacher = f"{TEACHER} --lr 1e-3 --max-epoch 1"
    likelihood = f"{GENERATOR} --criterion cross_entropy --lr 2e-3 --max-epoch 2"
    briefly = f"{decaying(6e-4, 200, 20)} {validating_every(200)}"
    from_mle = f"{GENERATOR} --arch recipe_gru --finetune-from-model {{mle}}"
    reward = f"{from_mle} {briefly} --criterion scst_teacher --reward"
    papers_reward = "relative_order+bleu4 --teacher {teacher}"
    from_checklist = (
        f"{GENERATOR} --arch recipe_checklist --finetune-from-model {{checklist}} {briefly} "
        "--criterion scst_teacher --reward"
    )
    with_order = f"relative_order+{OVERLAP_REWARD} --teacher {{contrastive-teacher}}"
    pretrained = {
        "teacher": f"{teacher} --order relative",
        "absolute-teacher": f"{teacher} --order absolute",
        "contrastive-teacher": f"{teacher} --teacher-objective contrastive",
        "mle": f"{likelihood} --arch recipe_gru",
        "checklist": f"{likelihood} --arch recipe_checklist",
    }
    models = pretrained | {
        "control": f"{from_mle} {briefly} --criterion cross_entropy",
        **{name: f"{reward} {name}" for name in ("bleu1", "bleu4", "rouge_l")},
        "cider": f"{reward} cider --cider-sigma 6",
        "absolute": f"{reward} absolute_order --teacher {{absolute-teacher}}",
        "relative": f"{reward} relative_order --teacher {{teacher}}",
        "scst": f"{reward} {papers_reward}",
        "to_go": f"{reward} {papers_reward} --credit to_go",
        "sentence": f"{reward} {papers_reward} --credit sentence",
        "paper": f"{from_mle} --lr 3e-5 --max-update 200 {validating_every(100)} --criterion scst_teacher "
        f"--reward {papers_reward} --credit sentence "
        "--best-checkpoint-metric joint_reward --maximize-best-checkpoint-metric",
        "gamma1": f"{reward} {papers_reward} --rl-weight 1",
        "best": f"{from_checklist} {with_order}",
        "best-no-order": f"{from_checklist} {OVERLAP_REWARD}",
        "best-more-order": f"{from_checklist} 5*{with_order}",
    }
    rows = {name: Row(name, "--beam 1") for name in models if not name.endswith("teacher")}
    # Longer output alone raises BLEU, so the control gets a tuned length.
    lengths = best_of("bleu1", *(f"--min-len {length}" for length in (1, 50, 60, 70)))
    rows["control-length"] = Row("control", "--beam 1", lengths)
    return Table(
        f"recipes --max-words 120 --allow-skips --vocab-size 3000 {FILES}",
        models,
        rows,
        EVALUATE,
        default_rows=(
            "control control@2 control@3 control-length control-length@2 control-length@3 mle bleu1 bleu4 "
            "rouge_l cider absolute relative scst scst@2 scst@3 to_go sentence paper gamma1 checklist "
            "best best@2 best@3 best-no-order best-more-order"
        ).split(),
        shared=list(pretrained),
    )
