#!/usr/bin/env bash
# A translation table of docs/results.md.
#
#   [PREPARE=FLAGS] [EVERY=N] benchmarks/results/translation.sh OUT_DIR DATA_DIR [ROW...]
#
# DATA_DIR has train.{de,en}[.xz], valid.{de,en} and test.{de,en}. PREPARE adds flags to `prepare parallel`.
# EVERY keeps one validation and test pair in N.
source "$(dirname "$0")/common.sh"
UPDATES=${UPDATES:-1500}
source "$examples/translation/steps.sh"

[ $# -gt 0 ] || set -- transformer{,-beam} left_right{,-beam} uniform annealed tree_encoding end_tuning beam scst \
    level_parallel

need() {
    case $1 in
    transformer) train_transformer transformer ;;
    left_right | uniform | annealed) train_tree "$1" --oracle "$1" --tree-encoding off ;;
    sequential) train_tree sequential ;;
    level_parallel) train_tree level_parallel --level-parallel on ;;
    scst)
        need sequential
        finetune_tree scst sequential
        ;;
    transformer-scst)
        need transformer
        train_transformer transformer-scst "${finetuning[@]}" \
            --finetune-from-model "$out/transformer/checkpoint_best.pt"
        ;;
    esac
}

# The trees have their end threshold, so the transformer's beam gets the --lenpen of the best validation BLEU.
with_tuned_length() {
    local task=translation penalty candidates=()
    [ ! -f "$out/$1.beam5.out" ] || return 0
    for penalty in 1 1.5 2; do
        translate "$1" "$1.lenpen$penalty.valid" --gen-subset valid --beam 5 --lenpen $penalty
        candidates+=(--hyp "$out/$1.lenpen$penalty.valid.out" --name $penalty)
    done
    penalty=$(best_system bleu --preset translation --tokenize none --ref "$(references valid)" "${candidates[@]}")
    echo "$1: --lenpen $penalty" >&2
    translate "$1" "$1.beam5" --beam 5 --lenpen "$penalty"
}

# decode MODEL WAY: sets `output`.
decode() {
    need "$1"
    case $2 in
    greedy) output=$1.greedy ;;
    tuned) output=$1.beam1 ;;
    beam) output=$1.beam5 ;;
    esac
    case $1:$2 in
    transformer*:greedy) task=translation translate "$1" "$output" --beam 1 ;;
    transformer*:beam) with_tuned_length "$1" ;;
    *:greedy) translate "$1" "$output" --beam 1 --print-alignment ;;
    *) translate_tuned "$1" "${output##*beam}" ;;
    esac
}

for file in {valid,test}.{de,en}; do awk -v step="${EVERY:-1}" '(NR - 1) % step == 0' "$data/$file" >"$out/$file"; done
prepare parallel "${corpus_flags[@]}" ${PREPARE:-} "$data"/train.de* "$data"/train.en* --valid "$out"/valid.{de,en} \
    --test "$out"/test.{de,en}
systems=()
for row in "$@"; do
    case $row in
    transformer | left_right | uniform | annealed) decode "$row" greedy ;;
    transformer-beam | left_right-beam | level_parallel-beam) decode "${row%-beam}" beam ;;
    tree_encoding) decode sequential greedy ;;
    end_tuning) decode sequential tuned ;;
    beam) decode sequential beam ;;
    scst | transformer-scst) decode "$row" beam ;;
    level_parallel) decode level_parallel tuned ;;
    *) no_such_row "$row" ;;
    esac
    systems+=(--hyp "$out/$output.out" --name "$row")
done
for name in sequential level_parallel; do
    [ ! -f "$out/$name.beam1.out" ] || mean_passes $name
done
tabulate translation --preset translation --only bleu,bp,chrf,ribes --tokenize none --ref "$(references test)" "${systems[@]}"
