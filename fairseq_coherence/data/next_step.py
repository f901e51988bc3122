"""Batches for the next-step teacher: from a corpus's binarised words, or from its text as typed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_coherence.corpora.typed_records import typed_records
from fairseq_coherence.data.documents import DocumentDataset
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.teachers.small.reading import CorpusReader, Reader
from fairseq_coherence.teachers.word_ids import Example


@dataclass
class Examples:
    """A wrapper that fairseq does not look into. Moving a batch to a GPU would make named tuples plain."""

    examples: list[Example]


class NextStepDataset(DocumentDataset):
    """`read(index)` gives a text with its source. `generated` are a generator's texts for the first ones."""

    def __init__(
        self,
        documents: DocumentDataset,
        read: Callable[[int], Example],
        reader: Reader,
        generated: Sequence[str],
    ) -> None:
        super().__init__(documents.texts, documents.delimiters, documents.shuffle)
        self.read, self.reader, self.generated = read, reader, generated

    def __getitem__(self, index: int) -> tuple[int, Any]:
        source, sentences, _ = self.read(index)
        generated = self.reader.split(self.generated[index]) if index < len(self.generated) else []
        sentences = sentences or [self.reader.sentence("")]  # fairseq-preprocess keeps empty lines
        return index, Example(source, sentences, list(map(self.reader.sentence, generated)))

    def collater(self, samples: list[tuple[int, Any]]) -> dict[str, Any]:
        batch = super().collater(samples)
        return batch and {**batch, "texts": Examples(batch["texts"])}


def binarised_examples(
    documents: DocumentDataset, sources: Any, source_symbols: Sequence[str], reader: CorpusReader
) -> Callable[[int], Example]:
    """The reader's words start with the target's, so only the ids of `sources`, if any, need translating."""
    reader_id = np.array([reader.vocabulary.index[symbol] for symbol in source_symbols])

    def read(index: int) -> Example:
        source = [] if sources is None else reader_id[sources[index].numpy()[:-1]].tolist()
        return Example(reader.source_of_ids(source), list(map(reader.sentence_of_ids, documents[index][1])))

    return read


def typed_texts(paths: Sequence[Path], count: int, needed_by: str) -> list[tuple[str, str | list[str]]]:
    """Each source and text of a prepared corpus's SPLIT.jsonl files, which must hold `count` of them."""
    texts: list[tuple[str, str | list[str]]] = []
    for path in paths:
        if not path.is_file():
            raise UserError(
                f"{needed_by} reads the texts as typed, but {path} is missing: "
                "make the corpus with `fairseq-coherence prepare documents` or `prepare recipes`"
            )
        texts += typed_records(read_lines(path, encoding="utf-8"), path)
    if len(texts) != count:
        raise UserError(
            f"{paths[0]} does not hold the {count:,} texts of its split: prepare the corpus again"
        )
    return texts


def typed_examples(paths: Sequence[Path], count: int, reader: Reader) -> Callable[[int], Example]:
    """`typed_texts`, as a teacher on a sentence encoder reads them."""
    texts = typed_texts(paths, count, "--sentence-encoder")

    @cache  # a pretrained tokeniser is too slow to run in every epoch
    def read(index: int) -> Example:
        source, text = texts[index]
        sentences = reader.split(text) if isinstance(text, str) else text
        return Example(reader.source(source), list(map(reader.sentence, sentences)))

    return read
