#!/usr/bin/env bash
# A checklist generator before and after it is fine-tuned on a next-step teacher alone.
#
#   [MAX_WORDS=120] examples/recipes/guided.sh OUT_DIR RECIPE_FILE... [--valid F --test F]
#
# Run it again after an interruption, and it goes on from where it stopped.
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,6s/^# \{0,1\}//p' "$0" >&2; exit 2; }
out=$1
shift
SIZE=small
source "$(dirname "$0")/steps.sh"

words=${MAX_WORDS:-120}
variant="next_step MAX_WORDS=$words " corpus_flags=(--max-words "$words" --allow-skips --vocab-size 2000)
generator_flags+=(--arch recipe_checklist)
teacher=$out/teacher/checkpoint_best.pt

prepare "$@"
train teacher --task sentence_order --arch order_teacher --criterion sentence_order --order next_step \
    --batch-size 48 --clip-norm 1 --dropout 0 $(decaying 5e-3 2000 50)
train mle "${generator_flags[@]}" --criterion cross_entropy $(decaying 4e-3 4000 100)
train scst "${generator_flags[@]}" --criterion scst_teacher --teacher "$teacher" \
    --finetune-from-model "$out/mle/checkpoint_best.pt" --batch-size 16 $(decaying 1e-3 200 5) $(every 200)

decoding=(--max-len-b $((words + 30)) --batch-size 64)
generate mle test "${decoding[@]}"
generate scst test "${decoding[@]}"
as=guided generate mle test "${decoding[@]}" --guide "$teacher"

for model in mle scst; do
    printf '%s: %s\n\n' $model "$(awk -F '\t' '$1 == "H-0" { print $3 }' "$out/$model.test.out")"
done
fairseq-coherence evaluate --preset recipes --ref "$out/bin/test.ref" --recipes "$out/bin/test.jsonl" \
    --hyp "$out/mle.test.out" --name "before fine-tuning" \
    --hyp "$out/scst.test.out" --name "after fine-tuning" \
    --hyp "$out/guided.test.out" --name "before, but guided"
