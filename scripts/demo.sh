#!/usr/bin/env bash
# Set everything up, and show both methods at work in a few minutes.
#
#   [DEMO_DIR=runs/demo] scripts/demo.sh [RECIPE_FILE...]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
source "$root/scripts/setup.sh"

demo=${DEMO_DIR:-$root/runs/demo}
mkdir -p "$demo"
rm -rf "$demo/demo-recipes" "$demo/demo-trees"
recipes=$demo/demo-recipes
# The models are so small that one thread each for two jobs beats two threads for one.
export OMP_NUM_THREADS=1

python -m fairseq_coherence.recipes.synthetic 3000 >"$demo/synthetic.jsonl"
python -m fairseq_coherence.recipes.synthetic 3000 --sentences >"$demo/synthetic-sentences.txt"
if [ $# = 0 ]; then
    echo "Using 3,000 synthetic recipes. Name a recipe file to use your own." >&2
    set -- "$demo/synthetic.jsonl"
fi

"$root/scripts/demo-trees.sh" "$demo/synthetic-sentences.txt" "$demo/demo-trees" >"$demo/trees.txt" 2>"$demo/trees.log" &
trees=$!
trap 'pkill -P $trees 2>/dev/null; kill $trees 2>/dev/null || true' ERR INT TERM
SIZE=demo "$root/examples/recipes/run.sh" "$recipes" "$@" >"$demo/scores.txt"
wait $trees || { cat "$demo/trees.log" >&2; exit 1; }

fairseq-coherence report --output "$demo/report.html" --ref "$recipes/bin/test.ref" \
    --hyp "$recipes/mle.test.out" --name likelihood --hyp "$recipes/scst.test.out" --name relative_order+bleu4 \
    --recipes "$recipes/bin/test.jsonl" --teacher "$recipes/teacher/checkpoint_best.pt" \
    --trees "$demo/demo-trees/trees.out" --log "$recipes/mle.log" --log "$recipes/scst.log" >/dev/null

printf '\n== Recipes after self-critical training ==\n\n'
awk -F '\t' '/^S-[012]\t/ { print $2 } /^H-[012]\t/ { print "  " $3 "\n" }' "$recipes/scst.test.out" | fold -s -w 110
printf '== Synthetic sentences grown as trees ==\n\n'
cat "$demo/trees.txt"
printf '\n== Scores on held-out recipes ==\n\n'
cat "$demo/scores.txt"
if [ "$1" = "$demo/synthetic.jsonl" ]; then
    printf '\nLikelihood alone nearly masters this small grammar. For real recipes, see docs/results.md.\n'
else
    printf '\nA minute of training gives rough, looping texts. examples/recipes/run.sh trains for longer.\n'
fi
printf '\nReport: %s\n' "$demo/report.html"
