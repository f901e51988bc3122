#!/usr/bin/env bash
# The reordering table of docs/results.md.
#
#   benchmarks/results/reordering.sh OUT_DIR DATA_DIR [ROW...]
#
# DATA_DIR has train.txt[.xz], valid.txt and test.txt, tokenised. A row is an oracle or scst, then -greedy,
# -all-words or -beam.
source "$(dirname "$0")/common.sh"
task=word_reordering UPDATES=${UPDATES:-800}
source "$examples/tree_steps.sh"

[ $# -gt 0 ] || set -- {left_right,uniform,annealed}-{greedy,all-words,beam} scst-{all-words,beam}

imitate() { train "$1" --oracle "$1" "${small_run[@]}" "${small_policy[@]}" "${small_annealing[@]}" "${by_bleu[@]}"; }

# decode MODEL WAY OUTPUT FLAG...
decode() {
    case $2 in
    greedy) generate "$1" "$3" --beam 1 "${@:4}" ;;
    all-words) generate "$1" "$3" --beam 1 --use-all-words "${@:4}" ;;
    beam) generate "$1" "$3" --beam 8 --use-all-words "${@:4}" ;;
    *) no_such_row "$3" ;;
    esac
}

# Fine-tunes the oracle whose beam has the best validation BLEU.
reinforce() {
    local oracle candidates=()
    [ ! -f "$out/scst/done" ] || return 0
    for oracle in left_right uniform annealed; do
        imitate $oracle
        decode $oracle beam $oracle-beam.valid --gen-subset valid
        candidates+=(--hyp "$out/$oracle-beam.valid.out" --name $oracle)
    done
    oracle=$(best_system bleu --preset reordering --ref "$out/bin/valid.txt" "${candidates[@]}")
    echo "scst: starts from $oracle" >&2
    train scst "${small_run[@]}" "${small_policy[@]}" "${finetuning[@]}" --use-all-words \
        --finetune-from-model "$out/$oracle/checkpoint_best.pt"
}

prepare dialogues "$data"/train.txt* --valid "$data/valid.txt" --test "$data/test.txt" --tokenizer none --vocab-size 4000
systems=()
for row in "$@"; do
    model=${row%%-*}
    case $model in
    left_right | uniform | annealed) imitate "$model" ;;
    scst) reinforce ;;
    *) no_such_row "$row" ;;
    esac
    decode "$model" "${row#*-}" "$row" --print-alignment
    systems+=(--hyp "$out/$row.out" --name "$row")
done
tabulate reordering --preset reordering --ref "$out/bin/test.txt" "${systems[@]}"
