#!/usr/bin/env bash
# The recipe table of docs/results.md, at the small size.
#
#   benchmarks/results/recipes.sh OUT_DIR RECIPE_DIR [ROW...]
#
# RECIPE_DIR has train.jsonl[.xz], valid.jsonl and test.jsonl. With no ROW, all are run. Add @SEED to a row for
# another seed. Whatever is finished is kept, so run it again after an interruption, or to add rows.
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,7s/^# \{0,1\}//p' "$0" >&2; exit 2; }
out=$1 data=$2
shift 2
SIZE=small
source "$(dirname "$0")/../../examples/recipes/steps.sh"

[ $# -gt 0 ] || set -- mle control control-length scst sentence to_go paper bleu1 bleu4 rouge_l cider absolute \
    relative gamma1 checklist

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
    local length best
    best=$(for length in 1 40 50 60 70 80; do
        as=$1-min$length generate "$1" valid --min-len $length
        fairseq-coherence evaluate --preset recipes --only bleu1 --json --ref "$out/bin/valid.ref" \
            --hyp "$out/$1-min$length.valid.out" |
            python -c "import json, sys; print(json.load(sys.stdin)['systems'][0]['scores']['bleu1'], $length)"
    done | sort -g | tail -n 1)
    echo "$row: --min-len ${best#* }" >&2
    as=$row generate "$1" test --min-len "${best#* }"
}

run_row() {
    case ${row%@*} in
    mle | checklist) need "$row" ;;
    control) finetune mle --criterion cross_entropy ;;
    control-length)
        row=${row/-length/} run_row
        with_tuned_length "${row/-length/}"
        ;;
    scst) reinforce mle teacher relative_order+bleu4 ;;
    sentence | to_go) reinforce mle teacher relative_order+bleu4 --credit "${row%@*}" ;;
    paper)
        reinforce mle teacher relative_order+bleu4 --credit sentence --lr 3e-5 \
            --best-checkpoint-metric joint_reward --maximize-best-checkpoint-metric
        ;;
    bleu1 | bleu4 | rouge_l | cider) reinforce mle - "${row%@*}" ;;
    absolute) reinforce mle absolute-teacher absolute_order ;;
    relative) reinforce mle teacher relative_order ;;
    gamma1) reinforce mle teacher relative_order+bleu4 --rl-weight 1 ;;
    *)
        echo "error: there is no row $row" >&2
        exit 2
        ;;
    esac
    generate "$row" test
}

prepare "$data"/train.jsonl* --valid "$data/valid.jsonl" --test "$data/test.jsonl"
systems=()
for row in "$@"; do
    run_row
    systems+=(--hyp "$out/$row.test.out" --name "$row")
done
fairseq-coherence evaluate --preset recipes --json --ref "$out/bin/test.ref" --train "$out/bin/train.ref" \
    --recipes "$out/bin/test.jsonl" "${systems[@]}" >"$out/scores.json.partial"
mv "$out/scores.json.partial" "$out/scores.json"
python "$(dirname "$0")/table.py" "$out/scores.json"
