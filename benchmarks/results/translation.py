"""Translation. The data are train.{de,en}[.xz], valid.{de,en} and test.{de,en}.

$PREPARE adds flags to `prepare parallel`, and $EVERY=N keeps one validation and test pair in N.
"""

import os

from benchmarks.results.runner import Row, Run, Table, best_of
from benchmarks.results.tree_settings import (
    BY_BLEU,
    ORACLES,
    POLICY,
    SELF_CRITICAL,
    WITH_TREES,
    budget,
    imitating,
    passes_and_span,
    small_run,
)

LIMIT = "--max-len-a 2 --max-len-b 10"
DECODING = f"{LIMIT} --post-process sentencepiece --batch-size 128"
UNTUNED = "--task tree_translation --end-threshold 0.5"  # the rows that tune it do so with `tune-end`
EVALUATE = "--preset translation --only bleu,bp,chrf,ribes --tokenize none --ref {bin}/{split}.en"
# The trees have their end threshold, so the transformer's beam gets a tuned length penalty.
LENGTHS = best_of("bleu", "--lenpen 1", "--lenpen 1.5", "--lenpen 2")


def sized(updates: int, schedule: str = "") -> str:
    by_bleu = f"{BY_BLEU} --eval-bleu-remove-bpe sentencepiece"
    return f"{small_run(updates, schedule)} --share-all-embeddings {by_bleu}"


def transformer(size: str, criterion: str = "--criterion cross_entropy") -> str:
    return (
        f"--task translation --arch transformer {size} {criterion} --eval-bleu-args '{{\"beam\": 1}}' "
        "--encoder-normalize-before --decoder-normalize-before --share-decoder-input-output-embed"
    )


def table() -> Table:
    updates = budget(1500)
    policy = f"{UNTUNED} {POLICY} {sized(updates)}"
    models = {
        "transformer": transformer(sized(updates)),
        **{oracle: f"{policy} {imitating(oracle, updates)} --tree-encoding off" for oracle in ORACLES},
        "sequential": f"{policy} {imitating('annealed', updates)}",
        "level_parallel": f"{policy} {imitating('annealed', updates)} --level-parallel on",
        "scst": f"{policy} {SELF_CRITICAL} --finetune-from-model {{sequential}}",
        "transformer-scst": transformer(sized(updates), SELF_CRITICAL)
        + " --finetune-from-model {transformer}",
    }
    greedy = f"{DECODING} --beam 1"
    rows = {
        "transformer": Row("transformer", greedy),
        "transformer-beam": Row("transformer", f"{DECODING} --beam 5", LENGTHS),
        "left_right": Row("left_right", f"{greedy} {WITH_TREES}"),
        "left_right-beam": end_tuned("left_right", 5),
        "uniform": Row("uniform", f"{greedy} {WITH_TREES}"),
        "annealed": Row("annealed", f"{greedy} {WITH_TREES}"),
        "tree_encoding": Row("sequential", f"{greedy} {WITH_TREES}"),
        "end_tuning": end_tuned("sequential", 1),
        "beam": end_tuned("sequential", 5),
        "scst": end_tuned("scst", 5),
        "level_parallel": end_tuned("level_parallel", 1),
    }
    shown = list(rows)
    rows["level_parallel-beam"] = end_tuned("level_parallel", 5)
    rows["transformer-scst"] = Row("transformer-scst", f"{DECODING} --beam 5", LENGTHS)
    prepare = (
        f"parallel --lowercase --vocab-size 4000 --joined-dictionary {os.environ.get('PREPARE', '')} "
        "{data}/train.de* {data}/train.en* "
        "--valid {out}/valid.de {out}/valid.en --test {out}/test.de {out}/test.en"
    )
    return Table(prepare, models, rows, EVALUATE, shown, more_scores=passes_and_span, before=_thin_held_out)


def end_tuned(model: str, beam: int) -> Row:
    """A row with the end threshold of the best validation BLEU."""

    def tune(run: Run, row: Row, name: str) -> str:
        flags = f"--beam {beam} --thresholds 0.4,0.5,0.6,0.7,0.8 --limit 500 {LIMIT}"
        seed = "".join(name.partition("@")[1:])
        return run.command(f"tune-end {{bin}} --path {{{model}}} {flags}", seed).splitlines()[-1]

    return Row(model, f"{DECODING} --beam {beam} {WITH_TREES}", tune)


def _thin_held_out(run: Run) -> None:
    for name in ("valid.de", "valid.en", "test.de", "test.en"):
        lines = (run.data / name).read_bytes().splitlines(keepends=True)
        (run.out / name).write_bytes(b"".join(lines[:: int(os.environ.get("EVERY", 1))]))
