#!/usr/bin/env bash
# From recipe files to a score table: teacher, generator, self-critical fine-tuning, decoding.
#
#   [SIZE=small|paper|demo] [SYSTEM=best|paper] examples/recipes/run.sh OUT_DIR RECIPE_FILE... [--valid F --test F]
#
# Run it again after an interruption, and it goes on from where it stopped.
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,6s/^# \{0,1\}//p' "$0" >&2; exit 2; }
out=$1
shift
source "$(dirname "$0")/steps.sh"

case ${SYSTEM:=$([ "$SIZE" = small ] && echo best || echo paper)} in
best)
    variant="SYSTEM=best overlap " reward=$overlap_reward
    generator_flags+=(--arch recipe_checklist)
    ;;
paper) variant="" reward=relative_order+bleu4 ;;
*)
    echo "error: SYSTEM must be best or paper, not $SYSTEM" >&2
    exit 2
    ;;
esac

prepare "$@"
train teacher "${teacher_flags[@]}" --order relative
[ "$SYSTEM" = best ] || finetuning_flags+=(--teacher "$out/teacher/checkpoint_best.pt")
train mle "${generator_flags[@]}" "${pretraining_flags[@]}"
train scst "${generator_flags[@]}" "${finetuning_flags[@]}" --criterion scst_teacher \
    --finetune-from-model "$out/mle/checkpoint_best.pt" --reward "$reward"
generate mle test
generate scst test

fairseq-coherence evaluate --preset recipes --ref "$out/bin/test.ref" --train "$out/bin/train.ref" \
    --hyp "$out/mle.test.out" --name likelihood --hyp "$out/scst.test.out" --name "$reward"
for system in mle scst; do
    fairseq-coherence score --summary --teacher "$out/teacher/checkpoint_best.pt" \
        "$out/$system.test.out" --ref "$out/bin/test.ref"
done
