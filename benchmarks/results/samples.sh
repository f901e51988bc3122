#!/usr/bin/env bash
# The samples table of docs/results.md, and its infilling figures.
#
#   benchmarks/results/samples.sh OUT_DIR DATA_DIR [ROW...]
#
# DATA_DIR has train.txt[.xz], valid.txt and test.txt, tokenised. A row is an oracle, or held-out for real text.
source "$(dirname "$0")/common.sh"
task=tree_language_modeling UPDATES=${UPDATES:-600}
source "$examples/tree_steps.sh"

[ $# -gt 0 ] || set -- left_right uniform annealed held-out

prepare dialogues "$data"/train.txt* --valid "$data/valid.txt" --test "$data/test.txt" --tokenizer none --vocab-size 4000
systems=()
for row in "$@"; do
    case $row in
    left_right | uniform | annealed)
        train "$row" --oracle "$row" "${small_run[@]}" "${small_policy[@]}" "${small_annealing[@]}"
        generate "$row" "$row" --sampling --beam 1 --num-samples 1000 --seed 1 --print-alignment
        awk -F '\t' -v row="$row" '/^H-[012]\t/ { print row ": " $3 }' "$out/$row.out"
        ;;
    held-out) head -n 1000 "$out/bin/test.txt" >"$out/$row.out" ;;
    *) no_such_row "$row" ;;
    esac
    systems+=(--hyp "$out/$row.out" --name "$row")
done
[ ! -f "$out/uniform/done" ] || python "$results/../infilling.py" "$out/uniform/checkpoint_best.pt" "$out/bin/test.txt"
tabulate samples --preset samples --ref "$out/bin/valid.txt" --train "$out/bin/train.txt" "${systems[@]}"
