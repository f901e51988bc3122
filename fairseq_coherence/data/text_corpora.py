"""Write tokenised sentences or sentence pairs as a binarised corpus."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fairseq import options
from fairseq_cli import preprocess

from fairseq_coherence.corpora.subwords import learn_subwords, split_into_subwords
from fairseq_coherence.data import corpus

DEFAULT_SUBWORDS = 10_000


def write_sentences(
    splits: Mapping[str, Sequence[str]], folder: Path, vocab_size: int | None
) -> dict[str, Any]:
    """The files of `fairseq-preprocess --only-source`, and each split's text. Returns their sizes."""
    counts = Counter(word for text in splits["train"] for word in text.split())
    dictionary = corpus.build_dictionary(counts, vocab_size)
    dictionary.save(str(folder / "dict.txt"))
    for split, texts in splits.items():
        _write_lines(folder / f"{split}.txt", texts)
        corpus.binarise((text.split() for text in texts), dictionary, folder / split)
    return {"splits": {split: len(texts) for split, texts in splits.items()}, "vocabulary": len(dictionary)}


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
    flags = ["--source-lang", languages[0], "--target-lang", languages[1], "--destdir", str(folder)]
    flags += ["--padding-factor", "1"] + ["--joined-dictionary"] * joined_dictionary
    model = None
    if subwords:
        model = learn_subwords(
            (side for pair in splits["train"] for side in pair), vocab_size or DEFAULT_SUBWORDS
        )
        (folder / "sentencepiece.model").write_bytes(model)
    elif vocab_size:
        flags += ["--nwordssrc", str(vocab_size)] + ["--nwordstgt", str(vocab_size)] * (not joined_dictionary)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for split, pairs in splits.items():
            flags += [f"--{split}pref", os.path.join(scratch, split)]
            for side, language in enumerate(languages):
                texts = [pair[side] for pair in pairs]
                _write_lines(folder / f"{split}.{language}", texts)
                pieces = split_into_subwords(texts, model) if model else map(_hide_special_symbols, texts)
                _write_lines(Path(scratch, f"{split}.{language}"), pieces)
        _run_fairseq_preprocess(flags)
    (folder / "preprocess.log").unlink(missing_ok=True)
    sizes = {code: len(corpus.load_dictionary(folder / f"dict.{code}.txt")) for code in languages}
    return {"splits": {split: len(pairs) for split, pairs in splits.items()}, "vocabulary": sizes}


def _hide_special_symbols(text: str) -> str:
    """fairseq-preprocess would take a user's own `<pad>` for padding."""
    return " ".join("<unk>" if word in ("<s>", "<pad>", "</s>") else word for word in text.split())


def _run_fairseq_preprocess(flags: list[str]) -> None:
    handlers = list(preprocess.logger.handlers)
    try:
        preprocess.main(options.get_preprocessing_parser().parse_args(flags))
    finally:  # it leaves its log file open
        for handler in set(preprocess.logger.handlers) - set(handlers):
            preprocess.logger.removeHandler(handler)
            handler.close()


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    with open(path, "w", encoding="utf-8", newline="\n") as file:
        file.writelines(line + "\n" for line in lines)
