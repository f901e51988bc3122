"""Batches for a teacher on a pair encoder: a corpus's texts as typed."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fairseq_coherence.data.documents import DocumentDataset
from fairseq_coherence.teachers.ready.questions import Passage, Question, ask
from fairseq_coherence.text.markup import as_read
from fairseq_coherence.text.splitting import split_text


@dataclass
class Passages:
    """A batch, in a wrapper that fairseq does not look into, with the split that supplies its distractors."""

    batch: list[Passage]
    split: Sequence[Passage]

    def questions(self, draw: random.Random) -> list[Question]:
        return [question for passage in self.batch for question in ask(passage, self.split, draw)]


class PassageDataset(DocumentDataset):
    """`records` are each text's source and text. `generated` are a generator's texts for the first ones."""

    def __init__(
        self,
        documents: DocumentDataset,
        records: Sequence[tuple[str, str | list[str]]],
        generated: Sequence[str],
        language: str,
    ) -> None:
        super().__init__(documents.texts, documents.delimiters, documents.shuffle)
        self.passages = []
        for index, (source, text) in enumerate(records):
            sentences = split_text(text, language) if isinstance(text, str) else text
            written = generated[index] if index < len(generated) else ""
            written_sentences = written.split("\t") if "\t" in written else split_text(written, language)
            parts = split_text(source, language), sentences, written_sentences
            self.passages.append(Passage(*(list(map(as_read, part)) for part in parts)))

    def __getitem__(self, index: int) -> tuple[int, Any]:
        return index, self.passages[index]

    def collater(self, samples: list[tuple[int, Any]]) -> dict[str, Any]:
        batch = super().collater(samples)
        return batch and {**batch, "texts": Passages(batch["texts"], self.passages)}
