"""Translation around two given words of each reference."""

import random
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from benchmarks.results.runner import Row, Run
from benchmarks.results.translation import LIMIT
from benchmarks.results.tree_settings import decode_typed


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


def with_terms(model: str, flags: str) -> Row:
    def write(run: Run, split: str, file: Path) -> None:
        lines = [
            "\t".join([source, *terms]) if "--constraints" in flags else as_template(source, terms)
            for source, terms in sources_and_terms(run.bin, split)
        ]
        decode_typed(run, model, f"{LIMIT} --post-process sentencepiece {flags}", lines, file)

    return Row(write=write)
