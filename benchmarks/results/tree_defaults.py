"""`insertion_tree` as a user gets it, with and without given words, beside `--oracle left_right`.

The data are those of `translation`. It is given only its size and $UPDATES (3,000), and decodes with the
end thresholds of its checkpoint.
"""

from dataclasses import replace

from benchmarks.results import translation
from benchmarks.results.runner import Row, Table
from benchmarks.results.terms import with_terms
from benchmarks.results.translation import DECODING
from benchmarks.results.tree_settings import INSERTION, SMALL, WITH_TREES, budget


def table() -> Table:
    defaults = (
        f"--task tree_translation {INSERTION} {SMALL} --share-all-embeddings --max-update {budget(3000)}"
    )
    rows = {}
    for name, beam in (("default", 1), ("default-beam", 5)):
        rows[name] = Row("default", f"{DECODING} --beam {beam} {WITH_TREES}")
        rows[f"{name}-terms"] = with_terms("default", f"--beam {beam}")
        rows[name.replace("default", "left_right")] = replace(rows[name], model="left_right")
    models = {"default": defaults, "left_right": f"{defaults} --oracle left_right"}
    return replace(translation.table(), models=models, rows=rows, default_rows=(), optimizer="")
