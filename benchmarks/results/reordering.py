"""Word reordering. The data are train.txt[.xz], valid.txt and test.txt, tokenised."""

import re

from benchmarks.results.runner import Row, Table
from benchmarks.results.tree_settings import (
    BY_BLEU,
    DIALOGUES,
    INSERTION,
    ORACLES,
    POLICY,
    SELF_CRITICAL,
    WITH_TREES,
    budget,
    coaching_from,
    imitating,
    passes_and_span,
    small_run,
)

DECODINGS = {
    "greedy": "--beam 1",
    "all-words": "--beam 1 --use-all-words",
    "beam": "--beam 8 --use-all-words",
    "wide": "--beam 32 --use-all-words",
}


def table() -> Table:
    updates = budget(800)
    policy = f"--task word_reordering {POLICY} {small_run(updates)}"
    models = {oracle: f"{policy} {imitating(oracle, updates)} {BY_BLEU}" for oracle in ORACLES}
    # Of the three, left_right has the best validation BLEU.
    models["scst"] = f"{policy} {SELF_CRITICAL} --use-all-words --finetune-from-model {{left_right}}"
    insertion = f"--task word_reordering {INSERTION} {small_run(updates)} {BY_BLEU}"
    models["insertion"] = f"{insertion} --criterion coaching_kl --oracle phrases"
    models["insertion-coaching"] = f"{insertion} {coaching_from('phrases', updates)}"
    models["insertion-from-left"] = f"{insertion} {coaching_from('left_right', updates)} --depth-cost 0.5"
    rows = {
        f"{model}-{decoding}": Row(model, f"{flags} --batch-size 128 {WITH_TREES}")
        for model in models
        for decoding, flags in DECODINGS.items()
    }
    shown = [name for name in rows if not re.search("scst-greedy|insertion|wide", name)]
    evaluate = "--preset reordering --ref {bin}/{split}.txt"
    return Table(DIALOGUES, models, rows, evaluate, shown, more_scores=passes_and_span)
