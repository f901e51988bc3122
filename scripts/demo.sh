#!/usr/bin/env bash
# Set everything up, and show the ready teacher and both methods at work in a few minutes.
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

python "$root/scripts/demo_english.py"

python -m fairseq_coherence.recipes.demo_corpus 3000 >"$demo/synthetic.jsonl"
if [ $# = 0 ]; then
    echo "Using 3,000 synthetic recipes. Name a recipe file to use your own." >&2
    set -- "$demo/synthetic.jsonl"
fi

"$root/examples/planning/run.sh" "$demo/demo-trees" stars learned transformer >"$demo/trees.txt" 2>"$demo/trees.log" &
trees=$!
trap 'pkill -P $trees 2>/dev/null; kill $trees 2>/dev/null || true' ERR INT TERM
"$root/scripts/demo-recipes.sh" "$recipes" "$@"
echo "Sorting, scoring and decoding" >&2
python "$root/scripts/demo_teacher.py" "$recipes" >"$demo/teacher.txt"
systems=(--hyp "$recipes/alone.txt" --name "generator alone" --hyp "$recipes/blocked.txt" --name "no repeated 4-grams"
    --hyp "$recipes/guided.txt" --name "guided by the teacher"
    --hyp "$recipes/rewarded.txt" --name "trained on its reward" --ref "$recipes/held-out.ref"
    --recipes "$recipes/held-out.jsonl")
fairseq-coherence evaluate --preset recipes "${systems[@]}" --resamples 0 \
    --only order_f1,inverted,repeated_sentences,ingredient_coverage,bleu4,length_ratio >"$demo/scores.txt"
wait $trees || { cat "$demo/trees.log" >&2; exit 1; }
fairseq-coherence report --output "$demo/report.html" "${systems[@]}" --pick gains \
    --teacher "$recipes/teacher/checkpoint_best.pt" --trees "$demo/demo-trees/learned.out" \
    --log "$recipes/generator.log" >/dev/null

echo
cat "$demo/teacher.txt"
printf '== Scores on held-out recipes (no score uses the teacher) ==\n\n'
cat "$demo/scores.txt"
if [ "$1" = "$demo/synthetic.jsonl" ]; then
    printf '\nThese recipes are synthetic, and the models tiny. For real recipes, see docs/results.md.\n'
else
    printf '\nA minute of training gives rough, looping texts. examples/recipes/run.sh trains for longer.\n'
fi
printf '\n== Paths through a star-shaped graph: a tree that learns its order, and a transformer ==\n\n'
cat "$demo/trees.txt"
printf '\nReport: %s\n' "$demo/report.html"
