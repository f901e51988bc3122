"""The one pipeline that prepares a corpus: split, learn subwords, build dictionaries, binarise."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from tqdm import tqdm

from fairseq_coherence.corpora.preparation import SUBWORD_MODEL
from fairseq_coherence.corpora.settings import DOCUMENTS, CorpusExample, CorpusSettings
from fairseq_coherence.corpora.splits import spool_splits
from fairseq_coherence.corpora.spools import read_spool, spool_path, write_lines
from fairseq_coherence.corpora.subwords import learn_subwords, subword_splitter
from fairseq_coherence.data import corpus
from fairseq_coherence.files.skips import SkipLog

DEFAULT_SUBWORDS = 10_000


def binarised_prefix(folder: str | Path, split: str, side: str) -> Path:
    """Of a corpus of recipes or documents. `side` is "source" or "target"."""
    return Path(folder, getattr(DOCUMENTS, side).binarised.format(split=split))


def write_corpus(
    folder: Path, streams: Mapping[str, Iterable[CorpusExample]], settings: CorpusSettings, skipped: SkipLog
) -> dict[str, int]:
    """Fill `folder`, and count what went into it. A split with no stream is drawn from the training one."""
    counts = spool_splits(folder, streams, settings, skipped)
    return counts | binarise_spools(folder, counts, settings)


def binarise_spools(folder: Path, counts: Mapping[str, int], settings: CorpusSettings) -> dict[str, int]:
    """Replace the spools of the splits in `counts` by the corpus's files. Returns the dictionaries' sizes."""
    layout, symbols_of = settings.layout, _symbol_splitter(folder, settings)
    frequencies = {"source": Counter[str](), "target": Counter[str]()}
    if settings.joined_dictionary:
        frequencies["source"] = frequencies["target"]
    for row in read_spool(folder, "train"):
        frequencies["source"].update(symbols_of(row.source))
        frequencies["target"].update(symbols_of(row.target))

    sizes = {}
    for role, reserved in (("source", settings.reserved_source), ("target", settings.reserved_target)):
        side = getattr(layout, role)
        if side is None or not frequencies[role]:
            continue
        most = None if settings.subwords else settings.vocab_size
        dictionary = corpus.build_dictionary(frequencies[role], most, reserved)
        dictionary.save(str(folder / side.dictionary))
        sizes[f"{role}_vocabulary"] = len(dictionary)
        for split, count in counts.items():
            texts = (symbols_of(getattr(row, role)) for row in read_spool(folder, split))
            progress = tqdm(texts, f"{split} {role}", count, leave=False, disable=None)
            corpus.binarise(progress, dictionary, folder / side.binarised.format(split=split))
    for split in counts:
        _write_texts(folder, split, settings)
        spool_path(folder, split).unlink()
    return sizes


def _symbol_splitter(folder: Path, settings: CorpusSettings) -> Callable[[str], list[str]]:
    """What turns a line of words into the dictionary's symbols. It learns and saves any subword model."""
    if not settings.subwords:
        return str.split
    texts = (text for row in read_spool(folder, "train") for text in (row.source, row.target))
    model = learn_subwords(texts, settings.vocab_size or DEFAULT_SUBWORDS)
    (folder / SUBWORD_MODEL).write_bytes(model)
    return subword_splitter(model)


def _write_texts(folder: Path, split: str, settings: CorpusSettings) -> None:
    """Write the split as whole words, and as it was typed, in the order of the sample ids."""
    source, target = settings.layout.source, settings.layout.target
    names = {
        "source": source.text if source else None,
        "target": target.text,
        "record": settings.layout.records,
    }
    for column, name in names.items():
        if name:
            lines = (getattr(row, column) for row in read_spool(folder, split))
            write_lines(folder / name.format(split=split), lines)
