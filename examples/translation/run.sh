#!/usr/bin/env bash
# Translate with a tree policy and a level-parallel one, beside fairseq's transformer at the same budget.
#
#   [SIZE=small|paper] [ORACLE=annealed] [UPDATES=4000] examples/translation/run.sh OUT_DIR SOURCE TARGET [--valid F F --test F F]
#
# UPDATES is the small size's budget. After an interruption, run it again: it goes on from where it stopped.
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,6s/^# \{0,1\}//p' "$0" >&2; exit 2; }
out=$1 task=tree_translation oracle=${ORACLE:-annealed}
shift
source "$(dirname "$0")/../tree_steps.sh"

if [ "$SIZE" = paper ]; then
    # In place of SOURCE and TARGET, the IWSLT'14 archive.
    if [ $# = 1 ]; then prepare iwslt14 --bpe none "$@"; else prepare parallel --bpe none "$@"; fi
    flags=($(stack 256 1024 4) --dropout 0.2 --adam-betas '(0.9,0.98)' --lr 5e-4 --lr-scheduler inverse_sqrt
        --warmup-updates 4000 --max-tokens 4096 --max-epoch 120)
    policy=(--arch tree_transformer_iwslt_de_en)
    joined=()
else
    prepare parallel --lowercase --vocab-size 4000 --joined-dictionary "$@"
    flags=("${small_run[@]}" --share-all-embeddings)
    policy=("${small_policy[@]}")
    joined=(--post-process sentencepiece)
    by_bleu+=(--eval-bleu-remove-bpe sentencepiece)
fi
flags+=("${by_bleu[@]}")

train sequential --oracle "$oracle" "${policy[@]}" "${flags[@]}"
train level_parallel --oracle "$oracle" "${policy[@]}" "${flags[@]}" --level-parallel on
task=translation train transformer --arch transformer --criterion cross_entropy "${flags[@]}" --eval-bleu-args '{"beam": 1}' \
    --encoder-normalize-before --decoder-normalize-before --share-decoder-input-output-embed

limit=(--max-len-a 2 --max-len-b 10)
systems=()
for name in transformer sequential level_parallel; do
    for beam in 1 5; do
        if [ $name = transformer ]; then
            task=translation generate $name $name.beam$beam --beam $beam "${limit[@]}" ${joined[@]+"${joined[@]}"}
        else
            tuned=$out/$name.beam$beam.threshold
            [ -s "$tuned" ] || fairseq-coherence tune-end "$out/bin" --path "$out/$name/checkpoint_best.pt" \
                --beam $beam --limit 500 "${limit[@]}" >"$tuned"
            generate $name $name.beam$beam --beam $beam $(tail -n 1 "$tuned") "${limit[@]}" \
                --print-step ${joined[@]+"${joined[@]}"}
        fi
        systems+=(--hyp "$out/$name.beam$beam.out" --name "$name, beam $beam")
    done
done

target=$(basename "$(ls "$out"/bin/test.*-*.idx | head -n 1)" | sed 's/^test\.[^-]*-\([^.]*\)\..*/\1/')
fairseq-coherence evaluate --preset translation --only bleu,bp,chrf --tokenize none --ref "$out/bin/test.$target" "${systems[@]}"
for name in sequential level_parallel; do
    awk -v name=$name '/^I-/ { sum += $2; count++ } END { printf "%s: %.1f passes a sentence\n", name, sum / count }' \
        "$out/$name.beam1.out"
done
