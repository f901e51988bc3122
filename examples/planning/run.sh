#!/usr/bin/env bash
# Solve a task that needs planning with a learned order, and from left to right.
#
#   [SEED=1] [UPDATES=3000] examples/planning/run.sh OUT_DIR stars|nested|ripples [SYSTEM...]
#
# The systems are learned, left_right, transformer and best_order: by default, all four.
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,6s/^# \{0,1\}//p' "$0" >&2; exit 2; }
folder=$1 puzzle=$2
shift 2
[ $# -gt 0 ] || set -- learned left_right transformer best_order
for system in "$@"; do
    case $system in
    learned | left_right | transformer | best_order) ;;
    *)
        echo "error: a system is learned, left_right, transformer or best_order, not $system" >&2
        exit 2
        ;;
    esac
done

: "${UPDATES:=3000}"
source "$(dirname "$0")/../tree_steps.sh"
flags=($(stack 64 128 2) --dropout 0 --adam-betas '(0.9,0.98)' --batch-size 64 $(decaying 5e-3 "$UPDATES" 200)
    --seed "${SEED:=1}" --save-interval 999 --validate-interval 999)
decoding=(--beam 1 --max-len-b 20)

# use_corpus FOLDER ANSWERS: enough questions for one epoch. ANSWERS is tgt or best.
use_corpus() {
    out=$1
    local text=$out/text
    [ -f "$out/prepared" ] || python "$(dirname "$0")/generate.py" "$puzzle" "$text" --count $((64 * UPDATES))
    prepare_once "$puzzle UPDATES=$UPDATES SEED=$SEED" parallel "$text"/train.{src,"$2"} --target-lang "$2" \
        --valid "$text"/valid.{src,"$2"} --test "$text"/test.{src,"$2"} --tokenizer none --bpe none
}

# solve_with_tree NAME FLAG...
solve_with_tree() {
    task=tree_translation
    train "$1" --arch insertion_tree "${flags[@]}" "${@:2}"
    generate "$1" "$1" "${decoding[@]}" --print-alignment
}

# solve_with_transformer NAME
solve_with_transformer() {
    task=translation
    train "$1" --arch transformer --criterion cross_entropy "${flags[@]}" \
        --encoder-normalize-before --decoder-normalize-before --share-decoder-input-output-embed
    generate "$1" "$1" "${decoding[@]}"
}

for system in "$@"; do
    if [ "$system" = best_order ]; then use_corpus "$folder/reordered" best; else use_corpus "$folder" tgt; fi
    case $system in
    learned) solve_with_tree learned ;;
    left_right) solve_with_tree left_right --oracle left_right ;;
    *) solve_with_transformer "$system" ;;
    esac
    # One at a time, since the references of best_order are in another order.
    fairseq-coherence evaluate --preset translation --only exact_match --tokenize none \
        --hyp "$out/$system.out" --name "$system" | sed -n 1,3p
    echo
done

if [ -f "$folder/learned.out" ]; then
    grep -o 'left to right has .* wins' "$folder/learned.log" || true
    echo "The order in which the tree writes. A word's number is its place in the order of writing."
    echo
    fairseq-coherence trees "$folder/learned.out" --limit 2
    fairseq-coherence orders "$folder/learned.out" --top 3 >"$folder/orders.txt"
    head -n 1 "$folder/orders.txt"
fi
