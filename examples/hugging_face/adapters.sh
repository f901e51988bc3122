#!/usr/bin/env bash
# Tune a Hugging Face model's adapters on a teacher's reward, from a file with one prompt a line.
#
#   [MODEL=NAME] [TEACHER=english] [UPDATES=200] examples/hugging_face/adapters.sh OUT_DIR PROMPT_FILE
#
# OUT_DIR/model is the tuned model that validated best. Run it again after an interruption, and it goes on.
set -euo pipefail
[ $# -eq 2 ] || { sed -n '2,6s/^# \{0,1\}//p' "$0" >&2; exit 2; }
out=$1

[ -d "$out/bin" ] || fairseq-coherence prepare documents "$2" --prompts --destdir "$out/bin"

fairseq-train "$out/bin" --user-dir fairseq_coherence --task document_generation \
    --arch pretrained --pretrained "${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}" --lora-rank 8 \
    --criterion scst_teacher --teacher "${TEACHER:-english}" --max-rollout-tokens 64 --max-update "${UPDATES:-200}" \
    --save-interval-updates 20 --max-valid-steps 8 --keep-interval-updates 1 --no-epoch-checkpoints \
    --save-dir "$out/adapters"

fairseq-coherence export "$out/adapters/checkpoint_best.pt" --destdir "$out/model"
