"""The insertion tree beside fairseq's transformer. The data, $PREPARE and $EVERY are those of `translation`.

Both train for $UPDATES (6,000). A model with a hyphen in its name goes on from one for half as long again.
$LENPEN (1.5) is the length penalty of a rescored beam.
"""

import os
from dataclasses import replace

from benchmarks.results import translation
from benchmarks.results.runner import Row, Table, decaying, validating_every
from benchmarks.results.terms import with_terms
from benchmarks.results.translation import DECODING, LENGTHS, end_tuned, sized, transformer
from benchmarks.results.tree_settings import INSERTION, WITH_TREES, budget

SHOWN = (
    "transformer-distilled-beam transformer-distilled-wide transformer-distilled transformer-longer-beam "
    "transformer-beam transformer insertion insertion-coaching insertion-coaching-rescored "
    "insertion-shallow insertion-shallow-beam insertion-shallow-rescored insertion-shallow-wide"
).split()


def table() -> Table:
    updates = budget(6000)
    more = max(updates // 2, 1)
    checks = validating_every(max(updates // 6, 1))
    first = f"{sized(updates)} {checks}"
    second = f"{sized(updates, decaying(2e-3, more, 100))} {checks}"
    tree = f"{translation.UNTUNED} {INSERTION}"
    distilling = f"{{distilled}} {tree} {second} --template-rate 0"
    on_distilled = f"{distilling} --finetune-from-model {{insertion}}"
    coaching = f"--oracle annealed --anneal-end {more // 3} --rollin-end {more // 3}"
    models = {
        "transformer": transformer(first),
        "transformer-longer": f"{transformer(second)} --finetune-from-model {{transformer}}",
        "transformer-distilled": f"{{distilled}} {transformer(second)} --finetune-from-model {{transformer}}",
        "insertion": f"{tree} {first} --oracle phrases --template-rate 0.3 --gap-order in_turn",
        "default": f"{tree} {first}",
        "default-coaching": (
            f"{distilling} --finetune-from-model {{default}} {coaching} "
            "--oracle-prior phrases --depth-cost 0.5"
        ),
        "insertion-coaching": f"{on_distilled} {coaching} --oracle-prior phrases --depth-cost 0.5",
        "insertion-shallow": f"{on_distilled} {coaching} --oracle-prior balanced --depth-cost 2",
        "insertion-left_right": (
            f"{tree} {second} --finetune-from-model {{insertion}} --oracle left_right "
            "--template-rate 0.6 --gap-order in_turn"
        ),
    }
    rescored = (
        f"{DECODING} {WITH_TREES} --rescorer {{transformer}} --rescore-weight 0.7 "
        f"--lenpen {os.environ.get('LENPEN', 1.5)}"
    )
    rows = {}
    for model in models:
        if model.startswith("transformer"):
            rows[model] = Row(model, f"{DECODING} --beam 1")
            rows[f"{model}-beam"] = Row(model, f"{DECODING} --beam 5", LENGTHS)
            rows[f"{model}-wide"] = Row(model, f"{DECODING} --beam 20", LENGTHS)
            rows[f"{model}-terms"] = with_terms(model, "--beam 5 --constraints ordered --lenpen 1.5")
        else:
            rows[model], rows[f"{model}-beam"] = end_tuned(model, 1), end_tuned(model, 5)
            rows[f"{model}-rescored"] = Row(model, f"{rescored} --beam 5")
            rows[f"{model}-wide"] = Row(model, f"{rescored} --beam 20")
            rows[f"{model}-terms"] = with_terms(model, "--beam 1")
            rows[f"{model}-terms-narrow"] = with_terms(model, "--beam 2")
            rows[f"{model}-terms-beam"] = with_terms(model, "--beam 3")
            rows[f"{model}-terms-rescored"] = with_terms(
                model, "--beam 3 --rescorer {transformer} --rescore-weight 0.5"
            )
    corpora = {"distilled": f"distill {{bin}} --path {{transformer}} --lenpen 1.5 {translation.LIMIT}"}
    return replace(translation.table(), models=models, rows=rows, default_rows=SHOWN, corpora=corpora)
