#!/usr/bin/env bash
# Learn to put a bag of words in order, and score three ways to decode.
#
#   [SIZE=small|paper] [ARCH=tree_transformer] [ORACLE=annealed] [UPDATES=4000] examples/reordering/run.sh OUT_DIR FILE... [--valid F --test F]
#
# UPDATES is the small size's budget. After an interruption, run it again: it goes on from where it stopped.
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,6s/^# \{0,1\}//p' "$0" >&2; exit 2; }
out=$1 task=word_reordering oracle=${ORACLE:-annealed}
shift
source "$(dirname "$0")/../tree_steps.sh"

if [ "$SIZE" = paper ]; then
    prepare dialogues "$@"
    flags=("${paper_annealing[@]}" --lr 1e-3 --batch-size 32 --max-epoch 120)
    [ -n "${ARCH:-}" ] || flags+=("${paper_lstm[@]}")
else
    prepare dialogues --vocab-size 4000 "$@"
    flags=("${small_run[@]}" --arch tree_transformer)
fi
if [ -n "${ARCH:-}" ]; then flags+=(--arch "$ARCH"); fi
train "$oracle" --oracle "$oracle" "${flags[@]}" "${by_bleu[@]}"

generate "$oracle" "$oracle.greedy" --beam 1 --use-all-words off --print-alignment
generate "$oracle" "$oracle.all-words" --beam 1 --print-alignment
generate "$oracle" "$oracle.beam" --beam 8 --print-alignment
fairseq-coherence trees "$out/$oracle.beam.out" --limit 3
fairseq-coherence evaluate --preset reordering --ref "$out/bin/test.txt" --hyp "$out/$oracle.greedy.out" --name "any words" \
    --hyp "$out/$oracle.all-words.out" --name "all words" --hyp "$out/$oracle.beam.out" --name "all words, beam 8"
