"""Word reordering. The data are train.txt[.xz], valid.txt and test.txt, tokenised."""

import re

from benchmarks.results.runner import Row, Table, decaying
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

FREE = "--task word_reordering --use-all-words off --end-threshold 0.5"  # in validation
DECODINGS = {
    "greedy": "--beam 1 --use-all-words off",
    "all-words": "--beam 1",
    "beam": "--beam 8",
    "wide": "--beam 32",
}


def table() -> Table:
    updates = budget(800)
    policy = f"{FREE} {POLICY} {small_run(updates)}"
    models = {oracle: f"{policy} {imitating(oracle, updates)} {BY_BLEU}" for oracle in ORACLES}
    # Of the three, left_right has the best validation BLEU.
    models["scst"] = f"{policy} {SELF_CRITICAL} --use-all-words on --finetune-from-model {{left_right}}"
    insertion = f"{FREE} {INSERTION} {small_run(updates)} {BY_BLEU}"
    models["insertion"] = f"{insertion} --criterion coaching_kl --oracle phrases"
    models["insertion-coaching"] = f"{insertion} {coaching_from('phrases', updates)}"
    models["insertion-from-left"] = f"{insertion} {coaching_from('left_right', updates)} --depth-cost 0.5"
    models["lstm"] = (
        "--task word_reordering --arch tree_lstm --oracle uniform --decoder-embed-dim 128 "
        "--decoder-hidden-size 256 --decoder-layers 1 --dropout 0 --adam-betas (0.9,0.98) --batch-size 64 "
        f"--clip-norm 1 {decaying(5e-3, updates, 100)} --bag-attention on"
    )
    models["lstm-no-attention"] = f"{models['lstm']} --bag-attention off"
    models["lstm-no-context"] = f"{models['lstm']} --slot-context off"
    rows = {
        f"{model}-{decoding}": Row(model, f"{flags} --batch-size 128 {WITH_TREES}")
        for model in models
        for decoding, flags in DECODINGS.items()
    }
    shown = [name for name in rows if not re.search("scst-greedy|insertion|wide|lstm", name)]
    evaluate = "--preset reordering --ref {bin}/{split}.txt"
    return Table(DIALOGUES, models, rows, evaluate, shown, more_scores=passes_and_span)
