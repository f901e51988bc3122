"""Write ready-made splits of tokenised sentences or pairs as a corpus, with nothing left out."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fairseq_coherence.corpora.settings import SENTENCES, Example, Layout, Settings
from fairseq_coherence.corpora.spools import Row, write_spool
from fairseq_coherence.data.preparing import binarise_spools


def write_sentences(
    splits: Mapping[str, Sequence[str]], folder: Path, vocab_size: int | None
) -> dict[str, Any]:
    """The files of `fairseq-preprocess --only-source`, and each split's text. Returns their sizes."""
    return _write(splits, Example.of_sentence, folder, Settings(vocab_size=vocab_size, layout=SENTENCES))


def write_pairs(
    splits: Mapping[str, Sequence[tuple[str, str]]],
    languages: Sequence[str],
    folder: Path,
    *,
    subwords: bool,
    vocab_size: int | None,
    joined_dictionary: bool,
) -> dict[str, Any]:
    """What fairseq-preprocess writes, each split's text in whole words, and the subword model."""
    layout = Layout.of_pair(*languages)
    settings = Settings(
        vocab_size=vocab_size, layout=layout, subwords=subwords, joined_dictionary=joined_dictionary
    )
    return _write(splits, Example.of_pair, folder, settings)


def _write(
    splits: Mapping[str, Sequence[Any]],
    example_of: Callable[[Any], Example],
    folder: Path,
    settings: Settings,
) -> dict[str, Any]:
    for split, items in splits.items():
        write_spool(folder, split, (Row.of(example_of(item)) for item in items))
    counts = {split: len(items) for split, items in splits.items()}
    return {
        "splits": counts,
        "vocabulary": settings.layout.vocabulary(binarise_spools(folder, counts, settings)),
    }
