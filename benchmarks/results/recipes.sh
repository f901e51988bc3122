#!/usr/bin/env bash
# The recipe table of docs/results.md, at the small size.
#
#   benchmarks/results/recipes.sh OUT_DIR DATA_DIR [ROW...]
#
# DATA_DIR has train.jsonl[.xz], valid.jsonl and test.jsonl. Add @SEED to a row for another seed.
source "$(dirname "$0")/common.sh"
source "$examples/recipes/steps.sh"

[ $# -gt 0 ] || set -- control{,@2,@3} control-length{,@2,@3} mle bleu1 bleu4 rouge_l cider absolute relative \
    scst{,@2,@3} to_go sentence paper gamma1 checklist best{,@2,@3} best-no-order best-more-order

need() {
    case $1 in
    teacher) train teacher "${teacher_flags[@]}" --order relative ;;
    absolute-teacher) train absolute-teacher "${teacher_flags[@]}" --order absolute ;;
    contrastive-teacher) train contrastive-teacher "${teacher_flags[@]}" --teacher-objective contrastive ;;
    mle) train mle "${generator_flags[@]}" "${pretraining_flags[@]}" ;;
    checklist) train checklist "${generator_flags[@]}" "${pretraining_flags[@]}" --arch recipe_checklist ;;
    esac
}

# finetune START FLAG...: trains the row in $row.
finetune() {
    local start=$1 arch=recipe_gru seed=1
    shift
    need "$start"
    [ "$start" != checklist ] || arch=recipe_checklist
    [[ $row != *@* ]] || seed=${row#*@}
    train "$row" "${generator_flags[@]}" "${finetuning_flags[@]}" --arch $arch --seed "$seed" \
        --finetune-from-model "$out/$start/checkpoint_best.pt" "$@"
}

# reinforce START TEACHER REWARD FLAG...: TEACHER is - for none.
reinforce() {
    local start=$1 teacher=$2 reward=$3
    shift 3
    if [ "$teacher" != - ]; then
        need "$teacher"
        set -- --teacher "$out/$teacher/checkpoint_best.pt" "$@"
    fi
    finetune "$start" --criterion scst_teacher --reward "$reward" "$@"
}

# Longer output alone raises BLEU, so the control gets the --min-len with the best validation BLEU-1.
with_tuned_length() {
    local length candidates=()
    [ ! -f "$out/$row.test.out" ] || return 0
    for length in 1 50 60 70; do
        as=$1-min$length generate "$1" valid --min-len $length
        candidates+=(--hyp "$out/$1-min$length.valid.out" --name $length)
    done
    length=$(best_system bleu1 --preset recipes --ref "$out/bin/valid.ref" "${candidates[@]}")
    echo "$row: --min-len $length" >&2
    as=$row generate "$1" test --min-len "$length"
}

run_row() {
    case ${row%@*} in
    mle | checklist) need "$row" ;;
    control) finetune mle --criterion cross_entropy ;;
    control-length)
        row=${row/-length/} run_row
        with_tuned_length "${row/-length/}"
        ;;
    best) reinforce checklist contrastive-teacher "$best_reward" ;;
    best-more-order) reinforce checklist contrastive-teacher "5*$best_reward" ;;
    best-no-order) reinforce checklist - "$overlap_reward" ;;
    scst) reinforce mle teacher relative_order+bleu4 ;;
    sentence | to_go) reinforce mle teacher relative_order+bleu4 --credit "${row%@*}" ;;
    paper)
        local finetuning_flags=(--lr 3e-5 --max-update 200 $(every 100))
        reinforce mle teacher relative_order+bleu4 --credit sentence \
            --best-checkpoint-metric joint_reward --maximize-best-checkpoint-metric
        ;;
    bleu1 | bleu4 | rouge_l | cider) reinforce mle - "${row%@*}" ;;
    absolute) reinforce mle absolute-teacher absolute_order ;;
    relative) reinforce mle teacher relative_order ;;
    gamma1) reinforce mle teacher relative_order+bleu4 --rl-weight 1 ;;
    *) no_such_row "$row" ;;
    esac
    generate "$row" test
}

prepare "$data"/train.jsonl* --valid "$data/valid.jsonl" --test "$data/test.jsonl"
systems=()
for row in "$@"; do
    run_row
    systems+=(--hyp "$out/$row.test.out" --name "$row")
done
tabulate recipes --preset recipes --ref "$out/bin/test.ref" --recipes "$out/bin/test.jsonl" "${systems[@]}"
