#!/usr/bin/env bash
# Train a tree language model, score its free samples, and fill a few templates.
#
#   [SIZE=small|paper] [ARCH=insertion_tree] [ORACLE=uniform] [UPDATES=4000] examples/infilling/run.sh OUT_DIR FILE... [--valid F --test F]
#
# UPDATES is the small size's budget. After an interruption, run it again: it goes on from where it stopped.
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,6s/^# \{0,1\}//p' "$0" >&2; exit 2; }
out=$1 task=tree_language_modeling
shift
source "$(dirname "$0")/../tree_steps.sh"

if [ "$SIZE" = paper ]; then
    prepare dialogues "$@"
    flags=(--lr 1e-3 --batch-size 32 --max-epoch 120)
    [ "${ORACLE:-}" != annealed ] || flags+=("${paper_annealing[@]}")
    [ -n "${ARCH:-}" ] || flags+=("${paper_lstm[@]}")
else
    prepare dialogues --vocab-size 4000 "$@"
    flags=("${small_run[@]}" --arch insertion_tree)
fi
if [ -n "${ARCH:-}" ]; then flags+=(--arch "$ARCH"); fi
oracle=${ORACLE:-uniform}
train "$oracle" --oracle "$oracle" "${flags[@]}"

generate "$oracle" "$oracle.samples" --sampling --beam 1 --num-samples 1000 --print-alignment
rm -f "$out/$oracle.infills.out"
logged "$out/$oracle.infills.out" fairseq-interactive "$out/bin" --user-dir fairseq_coherence --task "$task" \
    --path "$out/$oracle/checkpoint_best.pt" --input "${TEMPLATES:-$(dirname "$0")/templates.txt}" \
    --sampling --sampling-topk 10 --beam 3 --nbest 3
awk -F '\t' '/^S-/ { print $2 } /^H-/ { print "  " $3 }' "$out/$oracle.infills.out"
fairseq-coherence evaluate --preset samples --hyp "$out/$oracle.samples.out" --name "$oracle" \
    --ref "$out/bin/valid.txt" --train "$out/bin/train.txt"
