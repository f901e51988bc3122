"""`insertion_tree` as a user gets it, beside an oracle that saves passes, on the data of `translation`.

A model is given only its size and $UPDATES (3,000), and decodes with the end threshold of its checkpoint.
"""

from dataclasses import replace

from benchmarks.results import translation
from benchmarks.results.runner import Row, Table
from benchmarks.results.terms import with_terms
from benchmarks.results.translation import DECODING, end_tuned
from benchmarks.results.tree_settings import INSERTION, SMALL, WITH_TREES, budget


def table() -> Table:
    defaults = (
        f"--task tree_translation {INSERTION} {SMALL} --share-all-embeddings --max-update {budget(3000)}"
    )
    models = {"default": defaults, "phrases": f"{defaults} --oracle phrases"}
    rows = {}
    for model in models:
        for name, beam in ((model, 1), (f"{model}-beam", 5)):
            rows[name] = Row(model, f"{DECODING} --beam {beam} {WITH_TREES}")
            rows[f"{name}-terms"] = with_terms(model, f"--beam {beam}")
            rows[f"{name}-tuned"] = end_tuned(model, beam, search="")
    return replace(translation.table(), models=models, rows=rows, default_rows=(), optimizer="")
