#!/usr/bin/env bash
# Train a tiny next-step teacher and a tiny generator, reward it, and set aside recipes to try them on.
# Usage: scripts/demo-recipes.sh OUT_DIR RECIPE_FILE...
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,3s/^# //p' "$0" >&2; exit 2; }
out=$1
shift
source "$(dirname "$0")/../examples/resumable.sh"

train() {
    train_once "$@" --clip-norm 1 --dropout 0 --log-interval 20 --save-interval 999 --validate-interval 999
}

prepare_once "$*" recipes "$@" --max-words 200 --allow-skips --vocab-size 1500
train teacher --task sentence_order --arch order_teacher --criterion sentence_order --order next_step \
    --encoder-embed-dim 48 --encoder-hidden-size 48 --batch-size 32 $(decaying 2e-2 120 10)
generator=(--task recipe_generation --arch recipe_checklist
    --encoder-embed-dim 48 --encoder-hidden-size 48 --decoder-embed-dim 48 --decoder-hidden-size 64 --batch-size 16)
train generator "${generator[@]}" --criterion cross_entropy $(decaying 1.5e-2 250 10)
train_once rewarded "${generator[@]}" --criterion scst_teacher --teacher "$out/teacher/checkpoint_best.pt" \
    --finetune-from-model "$out/generator/checkpoint_best.pt" --clip-norm 1 --dropout 0 \
    --log-interval 5 --disable-validation $(decaying 3e-3 40 5)
for kind in jsonl ref; do head -n 80 "$out/bin/test.$kind" >"$out/held-out.$kind"; done
