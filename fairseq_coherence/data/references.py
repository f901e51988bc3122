"""A task's batches and training texts as plain text, for rewards."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from fairseq_coherence.devices import to_lists
from fairseq_coherence.errors import UserError
from fairseq_coherence.metrics.unknown_words import UNKNOWN_REFERENCE
from fairseq_coherence.policy.self_critical import Batch
from fairseq_coherence.pretrained.prose import ProseReader
from fairseq_coherence.rewards.texts import Words
from fairseq_coherence.text.sentences import split_sentences
from fairseq_coherence.text.subwords import PlainText, Vocabulary, WordReader

TOKENS_WITHOUT_REFERENCES = 128  # the default limit of a rollout, for a corpus of prompts alone


class TaskTexts:
    """`word_reader` gives each side's reader, by default its dictionary. With no source, that is None."""

    def __init__(
        self,
        task: Any,
        max_tokens: int | None,
        train_subset: str = "train",
        word_reader: Callable[[Any], WordReader | None] | None = None,
    ) -> None:
        self.task = task
        self.max_tokens = max_tokens
        self.train_subset = train_subset
        self._order_checked = False
        word_reader = word_reader or (lambda role: Vocabulary(getattr(task, f"{role}_dictionary").symbols))
        self.source, target = word_reader("source"), word_reader("target")
        assert target is not None
        self.target = target
        self.no_words = {task.target_dictionary.pad(), task.target_dictionary.eos()}

    def batch(self, sample: dict[str, Any]) -> Batch:
        target = sample["target"]
        source_ids, target_ids = to_lists(sample["net_input"]["src_tokens"], target)
        references = [self._read(self.target, ids) for ids in target_ids]
        sources = [PlainText([], [])] * len(references)
        if self.source is not None:
            sources = [self._read_source(self.source, ids) for ids in source_ids]
        # Not the batch's own length: a batch of short references must still show a text to be too long.
        max_tokens = self.max_tokens or max(self._usual_limit, target.size(1) + 1)
        batch = Batch(
            [text.words for text in sources], [text.words for text in references], max_tokens, target.device
        )
        if references[0].prose is not None:
            batch.source_prose = [text.text for text in sources]
            batch.reference_prose = [text.text for text in references]
        return batch

    def training_references(self) -> Iterator[Words]:
        return map(self._training_reference, range(len(self._training_set)))

    def require_order(self, delimiters: Sequence[str]) -> None:
        if not self._order_checked and all(
            len(split_sentences(words, delimiters)) < 2 for words in self._some_references
        ):
            raise UserError(
                "the order rewards would always be 0: the references have one sentence each. "
                f"A sentence ends at {' '.join(delimiters)} as a word of its own, so tokenise the corpus."
            )
        self._order_checked = True

    @cached_property
    def mean_length(self) -> float:
        """Of the training references, in words."""
        return fmean(map(len, self._some_references))

    @cached_property
    def _some_references(self) -> list[Words]:
        """An even sample of the training references."""
        dataset = self._training_set
        indices = np.linspace(0, len(dataset) - 1, min(len(dataset), 1000)).astype(int).tolist()
        return [self._training_reference(index) for index in indices]

    @cached_property
    def _usual_limit(self) -> int:
        if not getattr(self.task, "has_references", True):
            return TOKENS_WITHOUT_REFERENCES
        dataset = self._training_set
        sizes = getattr(dataset, "tgt_sizes", None)
        return int(1.25 * np.percentile(dataset.sizes if sizes is None else sizes, 99)) + 1

    @property
    def _training_set(self) -> Any:
        if self.train_subset not in self.task.datasets:  # as under fairseq-validate
            self.task.load_dataset(self.train_subset, combine=True)
        return self.task.dataset(self.train_subset)

    def _training_reference(self, index: int) -> Words:
        return self._read(self.target, self._training_set[index]["target"].tolist()).words

    def _read_source(self, reader: WordReader, ids: list[int]) -> PlainText:
        if isinstance(reader, ProseReader):  # which finds the user's turn by a chat template's end tokens
            return reader.read([number for number in ids if number != self.task.source_dictionary.pad()])
        return self._read(reader, ids)

    def _read(self, reader: WordReader, ids: list[int]) -> PlainText:
        # An unknown word gets its own mask, so that a model that writes <unk> is not paid for a match.
        return reader.read([number for number in ids if number not in self.no_words], UNKNOWN_REFERENCE)
