# What the story and abstract examples share: from a corpus to a score table. Set `out` first.

source "$(dirname "${BASH_SOURCE[0]}")/resumable.sh"

teacher_updates=${TEACHER_UPDATES:-2500} generator_updates=${GENERATOR_UPDATES:-3000}
teacher_flags=(--task sentence_order --arch order_teacher --order next_step)
[ -z "${SENTENCE_ENCODER:-}" ] || teacher_flags+=(--sentence-encoder "$SENTENCE_ENCODER")

if [ -n "${PRETRAINED:-}" ]; then
    generator_flags=(--arch pretrained --pretrained "$PRETRAINED" --batch-size 16)
    generator_flags+=($(decaying 2e-4 "$generator_updates" 100))
else
    generator_flags=(--arch recipe_checklist --dropout 0.1 --batch-size 32)
    generator_flags+=(--{en,de}coder-embed-dim=128 --{en,de}coder-hidden-size=128)
    generator_flags+=($(decaying 4e-3 "$generator_updates" 100))
fi

# documents_to_table FILE... [FLAG...]: the arguments go to `prepare documents`.
documents_to_table() {
    local settings="${PRETRAINED:-} ${SENTENCE_ENCODER:-} $teacher_updates $generator_updates"
    prepare_once "$settings $*" documents "$@"
    train_once teacher "${teacher_flags[@]}" --batch-size 32 $(decaying 3e-3 "$teacher_updates" 100)
    train_once generator --task document_generation --clip-norm 1 "${generator_flags[@]}"

    local decoding=(--task document_generation --batch-size 16 --beam 1)
    generate_once generator greedy.out "${decoding[@]}"
    local candidates=candidates${END_BIAS:-}.out
    generate_once generator "$candidates" "${decoding[@]}" --guide-candidates 4 --guide-end-bias="${END_BIAS:-0}"
    generate_once generator guided.out "${decoding[@]}" --guide-candidates 4 \
        --guide "$out/teacher/checkpoint_best.pt"

    fairseq-coherence evaluate --preset documents --ref "$out/bin/test.ref" \
        --hyp "$out/greedy.out" --name greedy \
        --hyp "$out/$candidates" --name "4 candidates, no teacher" \
        --hyp "$out/guided.out" --name "4 candidates, guided"
}
