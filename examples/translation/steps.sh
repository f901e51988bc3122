# The settings of each size, and the steps that the translation scripts share. Set `out` first.

task=tree_translation
source "$(dirname "${BASH_SOURCE[0]}")/../tree_steps.sh"

if [ "$SIZE" = paper ]; then
    corpus_flags=(--bpe none)
    flags=($(stack 256 1024 4) --dropout 0.2 --adam-betas '(0.9,0.98)' --lr 5e-4 --lr-scheduler inverse_sqrt
        --warmup-updates 4000 --max-tokens 4096 --max-epoch 120)
    policy=(--arch tree_transformer_iwslt_de_en "${paper_annealing[@]}")
    tokens=(--tokenizer space)
else
    corpus_flags=(--lowercase --vocab-size 4000 --joined-dictionary)
    flags=("${small_run[@]}" --share-all-embeddings)
    policy=(--arch tree_transformer)
    tokens=(--post-process sentencepiece)
    by_bleu+=(--eval-bleu-remove-bpe sentencepiece) # for fairseq's own task
fi
limit=(--max-len-a 2 --max-len-b 10)

# train_tree NAME FLAG...
train_tree() { train "$1" "${policy[@]}" "${flags[@]}" "${by_bleu[@]}" "${@:2}"; }

# train_insertion NAME FLAG...: in an order that takes half the passes.
train_insertion() {
    train "$1" --arch insertion_tree --oracle phrases --template-rate 0.3 \
        "${flags[@]}" "${by_bleu[@]}" "${@:2}"
}

# A second stage, at the small size, goes on from a model for half as long again.
more=$(((UPDATES + 1) / 2))
second_stage=($(decaying 2e-3 $more 100))

# coach_insertion NAME START TEACHER: learn an order on the translations of a left-to-right model.
coach_insertion() {
    [ -f "$out/distilled/corpus.json" ] || fairseq-coherence distill "$out/bin" --destdir "$out/distilled" \
        --path "$out/$3/checkpoint_best.pt" --lenpen 1.5 "${limit[@]}" >&2
    corpus=distilled train "$1" --arch insertion_tree "${flags[@]}" "${by_bleu[@]}" "${second_stage[@]}" \
        --oracle annealed --template-rate 0 --anneal-end $((more / 3)) --rollin-end $((more / 3)) \
        --finetune-from-model "$out/$2/checkpoint_best.pt"
}

# finetune_tree NAME START: self-critical training on BLEU-4, at the small size.
finetune_tree() {
    train "$1" "${policy[@]}" "${flags[@]}" "${by_bleu[@]}" "${finetuning[@]}" \
        --finetune-from-model "$out/$2/checkpoint_best.pt"
}

# train_transformer NAME FLAG...
train_transformer() {
    task=translation train "$1" --arch transformer --criterion cross_entropy "${flags[@]}" "${by_bleu[@]}" \
        --eval-bleu-args '{"beam": 1}' --encoder-normalize-before --decoder-normalize-before \
        --share-decoder-input-output-embed "${@:2}"
}

# translate NAME OUTPUT FLAG...: into whole tokens, as the corpus's references are.
translate() { generate "$1" "$2" "${limit[@]}" "${tokens[@]}" "${@:3}"; }

# translate_tree NAME BEAM: into NAME.beamBEAM.out, with each hypothesis's passes.
translate_tree() { translate "$1" "$1.beam$2" --beam "$2" --print-step; }

# references SPLIT
references() {
    echo "$out/bin/$1.$(basename "$(ls "$out"/bin/test.*-*.idx | head -n 1)" | sed 's/^test\.[^-]*-\([^.]*\)\..*/\1/')"
}

# mean_passes NAME...: of greedy decoding.
mean_passes() {
    local name
    for name in "$@"; do
        awk -v name="$name" '/^I-/ { sum += $2; count++ } END { printf "%s: %.1f passes a sentence\n", name, sum / count }' \
            "$out/$name.beam1.out"
    done
}
