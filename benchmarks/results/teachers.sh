#!/usr/bin/env bash
# The teacher tables of docs/results.md.
#
#   benchmarks/results/teachers.sh OUT_DIR DATA_DIR [ROW...]
#
# The folders are those of recipes.sh. Each ROW is one that it has run, and gets both teachers' rewards.
source "$(dirname "$0")/common.sh"
source "$examples/recipes/steps.sh"

prepare "$data"/train.jsonl* --valid "$data/valid.jsonl" --test "$data/test.jsonl"
train teacher "${teacher_flags[@]}" --order relative
train contrastive-teacher "${teacher_flags[@]}" --teacher-objective contrastive
for name in teacher contrastive-teacher; do
    path=$out/$name/checkpoint_best.pt
    echo "== $name"
    fairseq-validate "$out/bin" --user-dir fairseq_coherence --task sentence_order --path "$path" --valid-subset test \
        --batch-size 32 --num-workers 0 --log-format simple 2>&1 | tail -n 1
    fairseq-coherence audit --teacher "$path" --ref "$out/bin/test.ref"
    for row in "$@"; do
        echo "$row: $(fairseq-coherence score --summary --teacher "$path" --hyp "$out/$row.test.out" --ref "$out/bin/test.ref")"
    done
done
