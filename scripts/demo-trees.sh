#!/usr/bin/env bash
# Train a tiny reordering policy, decode held-out bags into OUT_DIR/trees.out, and draw a few of its trees.
# Usage: scripts/demo-trees.sh SENTENCE_FILE OUT_DIR
set -euo pipefail
[ $# = 2 ] || { sed -n '2,3s/^# //p' "$0" >&2; exit 2; }
out=$2 task=word_reordering SIZE=small
source "$(dirname "$0")/../examples/tree_steps.sh"
export OMP_NUM_THREADS=1

prepare dialogues "$1" --tokenizer none --max-words 14 --allow-skips --held-out 60
train policy --arch tree_transformer $(stack 48 96 1) --dropout 0 --batch-size 32 --lr 1e-2 \
    --lr-scheduler polynomial_decay --warmup-updates 20 --total-num-update 400 --max-update 400
generate policy trees --beam 4 --print-alignment

echo "Each sentence was given as a bag of words. A word's number is its place in the order of generation."
echo
fairseq-coherence trees "$out/trees.out" --limit 3
fairseq-coherence evaluate --preset reordering --ref "$out/bin/test.txt" --hyp "$out/trees.out" --name "held-out bags"
