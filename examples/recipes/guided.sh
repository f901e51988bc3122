#!/usr/bin/env bash
# The best recipe system: a checklist generator, fine-tuned on BLEU, and guided by a next-step teacher.
#
#   [MAX_WORDS=80] examples/recipes/guided.sh OUT_DIR RECIPE_FILE... [--valid F --test F]
#
# Run it again after an interruption, and it goes on from where it stopped.
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,6s/^# \{0,1\}//p' "$0" >&2; exit 2; }
out=$1
shift
SIZE=small
source "$(dirname "$0")/steps.sh"

words=${MAX_WORDS:-80}
variant="guided MAX_WORDS=$words " corpus_flags=(--max-words "$words" --allow-skips --vocab-size 2000)
generator_flags+=(--arch recipe_checklist)

prepare "$@"
train teacher --task sentence_order --arch order_teacher --criterion sentence_order --order next_step \
    --batch-size 48 --clip-norm 1 --dropout 0.1 $(decaying 5e-3 2400 50)
train mle "${generator_flags[@]}" --criterion cross_entropy $(decaying 4e-3 4000 100)
train scst "${generator_flags[@]}" --criterion scst_teacher --reward "$overlap_reward" \
    --finetune-from-model "$out/mle/checkpoint_best.pt" --batch-size 8 $(decaying 3e-4 1000 20) $(every 500)

decoding=(--max-len-b $((words + 20)) --batch-size 64 --unkpen 99)
generate scst test "${decoding[@]}"
as=candidates generate scst test "${decoding[@]}" --guide-candidates 4 --guide-end-bias=-0.5 --no-repeat-ngram-size 4
as=guided generate scst test "${decoding[@]}" --guide "$out/teacher/checkpoint_best.pt" --guide-end-bias=-2.5

fairseq-coherence evaluate --preset recipes --ref "$out/bin/test.ref" --recipes "$out/bin/test.jsonl" \
    --hyp "$out/candidates.test.out" --name "4 candidates, no teacher" \
    --hyp "$out/scst.test.out" --name greedy \
    --hyp "$out/guided.test.out" --name "4 candidates, guided"
