"""Translation. The data are train.{de,en}[.xz], valid.{de,en} and test.{de,en}.

$PREPARE adds flags to `prepare parallel`, and $EVERY=N keeps one validation and test pair in N.
The rows of `insertion_rows` are run by name.
"""

import os
import random
import re
from pathlib import Path
from statistics import fmean

from sentencepiece import SentencePieceProcessor

from benchmarks.results.runner import Row, Run, Table, best_of
from benchmarks.results.tree_settings import (
    BY_BLEU,
    INSERTION,
    ORACLES,
    POLICY,
    SELF_CRITICAL,
    budget,
    coaching_from_phrases,
    decode_typed,
    imitating,
    small_run,
)

LIMIT = "--max-len-a 2 --max-len-b 10"
DECODING = f"{LIMIT} --post-process sentencepiece --batch-size 128"
EVALUATE = "--preset translation --only bleu,bp,chrf,ribes --tokenize none --ref {bin}/{split}.en"


def table() -> Table:
    updates = budget(1500)
    size = f"{small_run(updates)} --share-all-embeddings {BY_BLEU} --eval-bleu-remove-bpe sentencepiece"
    policy = f"--task tree_translation {POLICY} {size}"
    transformer = (
        f"--task translation --arch transformer {size} --eval-bleu-args '{{\"beam\": 1}}' "
        "--encoder-normalize-before --decoder-normalize-before --share-decoder-input-output-embed"
    )
    models = {
        "transformer": f"{transformer} --criterion cross_entropy",
        **{oracle: f"{policy} {imitating(oracle, updates)} --tree-encoding off" for oracle in ORACLES},
        "sequential": f"{policy} {imitating('annealed', updates)}",
        "level_parallel": f"{policy} {imitating('annealed', updates)} --level-parallel on",
        "scst": f"{policy} {SELF_CRITICAL} --finetune-from-model {{sequential}}",
        "transformer-scst": f"{transformer} {SELF_CRITICAL} --finetune-from-model {{transformer}}",
    }
    insertion = f"--task tree_translation {INSERTION} {size} --template-rate 0.2"
    models |= {
        "insertion": f"{insertion} --criterion coaching_kl --oracle phrases",
        "insertion-balanced": f"{insertion} --criterion coaching_kl --oracle balanced",
        "insertion-coaching": f"{insertion} {coaching_from_phrases(updates)}",
    }
    models |= {f"{name}-distilled": f"{{distilled}} {models[name]}" for name in ("transformer", "insertion")}
    # The trees have their end threshold, so the transformer's beam gets a tuned length penalty.
    lengths = best_of("bleu", "--lenpen 1", "--lenpen 1.5", "--lenpen 2")
    greedy = f"{DECODING} --beam 1"
    rows = {
        "transformer": Row("transformer", greedy),
        "transformer-beam": Row("transformer", f"{DECODING} --beam 5", lengths),
        "left_right": Row("left_right", f"{greedy} --print-alignment"),
        "left_right-beam": end_tuned("left_right", 5),
        "uniform": Row("uniform", f"{greedy} --print-alignment"),
        "annealed": Row("annealed", f"{greedy} --print-alignment"),
        "tree_encoding": Row("sequential", f"{greedy} --print-alignment"),
        "end_tuning": end_tuned("sequential", 1),
        "beam": end_tuned("sequential", 5),
        "scst": end_tuned("scst", 5),
        "level_parallel": end_tuned("level_parallel", 1),
    }
    shown = list(rows)
    rows["level_parallel-beam"] = end_tuned("level_parallel", 5)
    rows["transformer-scst"] = Row("transformer-scst", f"{DECODING} --beam 5", lengths)
    rows["transformer-distilled"] = Row("transformer-distilled", greedy)
    rows["transformer-distilled-beam"] = Row("transformer-distilled", f"{DECODING} --beam 5", lengths)
    rows |= insertion_rows()
    corpora = {"distilled": "distill {bin} --path {transformer}"}
    prepare = (
        f"parallel --lowercase --vocab-size 4000 --joined-dictionary {os.environ.get('PREPARE', '')} "
        "{data}/train.de* {data}/train.en* "
        "--valid {out}/valid.de {out}/valid.en --test {out}/test.de {out}/test.en"
    )
    return Table(prepare, models, rows, EVALUATE, shown, corpora, before=_thin_held_out, after=_show_passes)


def insertion_rows() -> dict[str, Row]:
    rows = {}
    for model in ("insertion", "insertion-balanced", "insertion-coaching", "insertion-distilled"):
        rows[model], rows[f"{model}-beam"] = end_tuned(model, 1), end_tuned(model, 5)
        rows[f"{model}-rescored"] = end_tuned(model, 5, "--rescorer {transformer}")
    return rows | {
        "insertion-terms": _with_terms("insertion", "--beam 1"),
        "insertion-terms-beam": _with_terms("insertion", "--beam 5"),
        "transformer-terms": _with_terms("transformer", "--beam 5 --constraints ordered"),
    }


def sources_and_terms(corpus: Path, split: str) -> list[tuple[str, list[str]]]:
    """Each source with two random words of its reference, in their order, all as subwords."""
    subwords = SentencePieceProcessor(model_file=str(corpus / "sentencepiece.model"))
    sources, references = (
        (corpus / f"{split}.{side}").read_text("utf-8").splitlines() for side in ("de", "en")
    )
    rng, pairs = random.Random(1), []
    for source, reference in zip(sources, references, strict=True):
        words = reference.split()
        terms = [words[at] for at in sorted(rng.sample(range(len(words)), min(2, len(words))))]
        source, *terms = (" ".join(subwords.encode(text, out_type=str)) for text in (source, *terms))
        pairs.append((source, terms))
    return pairs


def as_template(source: str, terms: list[str]) -> str:
    return f"{source}\t___ {' ___ '.join(terms)} ___"


def _with_terms(model: str, flags: str) -> Row:
    def write(run: Run, split: str, file: Path) -> None:
        lines = [
            "\t".join([source, *terms]) if "--constraints" in flags else as_template(source, terms)
            for source, terms in sources_and_terms(run.bin, split)
        ]
        decode_typed(run, model, f"{LIMIT} --post-process sentencepiece {flags}", lines, file)

    return Row(write=write)


def end_tuned(model: str, beam: int, more_flags: str = "") -> Row:
    """A row with the end threshold of the best validation BLEU."""

    def tune(run: Run, row: Row, name: str) -> str:
        flags = f"--beam {beam} --thresholds 0.4,0.5,0.6,0.7,0.8 --limit 500 {LIMIT}"
        seed = "".join(name.partition("@")[1:])
        return run.command(f"tune-end {{bin}} --path {{{model}}} {flags}", seed).splitlines()[-1]

    return Row(model, f"{DECODING} --beam {beam} --print-step {more_flags}", tune)


def _thin_held_out(run: Run) -> None:
    for name in ("valid.de", "valid.en", "test.de", "test.en"):
        lines = (run.data / name).read_bytes().splitlines(keepends=True)
        (run.out / name).write_bytes(b"".join(lines[:: int(os.environ.get("EVERY", 1))]))


def _show_passes(run: Run) -> None:
    for name, row in run.table.rows.items():
        output = run.out / f"{name}.test.out"
        if (
            "--print-step" in row.flags
            and ("--beam 1" in row.flags or "insertion" in name)
            and output.exists()
        ):
            passes = re.findall(r"^I-\d+\t(\d+)", output.read_text("utf-8"), re.MULTILINE)
            print(f"{name}: {fmean(map(int, passes)):.1f} passes a sentence")
