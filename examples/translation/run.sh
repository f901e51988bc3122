#!/usr/bin/env bash
# Translate with an insertion tree and with the paper's policies, beside fairseq's transformer at the same budget.
#
#   [SIZE=small|paper] [ORACLE=annealed] [UPDATES=4000] examples/translation/run.sh OUT_DIR SOURCE TARGET [--valid F F --test F F]
#
# UPDATES is the small size's budget. After an interruption, run it again: it goes on from where it stopped.
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,6s/^# \{0,1\}//p' "$0" >&2; exit 2; }
out=$1 oracle=${ORACLE:-annealed}
shift
source "$(dirname "$0")/steps.sh"

# At the paper's size, the IWSLT'14 archive may stand in place of SOURCE and TARGET.
if [ "$SIZE" = paper ] && [ $# = 1 ]; then kind=iwslt14; else kind=parallel; fi
prepare $kind "${corpus_flags[@]}" "$@"

train_insertion insertion
train default --arch insertion_tree "${flags[@]}" "${by_bleu[@]}"
train_tree sequential --oracle "$oracle"
train_tree level_parallel --oracle "$oracle" --level-parallel on
train_transformer transformer

systems=() trees=(default insertion sequential level_parallel)
for name in transformer "${trees[@]}"; do
    for beam in 1 5; do
        if [ $name = transformer ]; then
            task=translation translate $name $name.beam$beam --beam $beam
        else
            translate_tree $name $beam
        fi
        systems+=(--hyp "$out/$name.beam$beam.out" --name "$name, beam $beam")
    done
done
translate insertion insertion.rescored --beam 5 --rescorer "$out/transformer/checkpoint_best.pt"
systems+=(--hyp "$out/insertion.rescored.out" --name "insertion, beam 5, rescored")
if [ "$SIZE" = small ]; then
    coach_insertion coached insertion transformer
    corpus=distilled train_transformer distilled_transformer "${second_stage[@]}" \
        --finetune-from-model "$out/transformer/checkpoint_best.pt"
    task=translation translate distilled_transformer distilled_transformer.beam5 --beam 5 --lenpen 1.5
    translate_tree coached 1
    translate coached coached.rescored --beam 5 --lenpen 1.5 --rescorer "$out/transformer/checkpoint_best.pt"
    systems+=(--hyp "$out/distilled_transformer.beam5.out" --name "transformer + distilled, beam 5"
        --hyp "$out/coached.beam1.out" --name "insertion + coaching, beam 1"
        --hyp "$out/coached.rescored.out" --name "insertion + coaching, beam 5, rescored")
    trees+=(coached)
    finetune_tree scst sequential
    translate_tree scst 5
    systems+=(--hyp "$out/scst.beam5.out" --name "sequential + scst, beam 5")
fi
fairseq-coherence evaluate --preset translation --only bleu,bp,chrf --tokenize none --ref "$(references test)" "${systems[@]}"
mean_passes "${trees[@]}"
