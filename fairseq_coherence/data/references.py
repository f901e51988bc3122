"""A translation-like task's batches and training texts as whole words, for rewards."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from fairseq_coherence.policy.self_critical import Batch
from fairseq_coherence.rewards.texts import Words
from fairseq_coherence.sentences import split_sentences
from fairseq_coherence.subwords import Vocabulary

logger = logging.getLogger(__name__)

# As fairseq prints it. A model that writes <unk> must not be paid for a match.
UNKNOWN_REFERENCE = "<<unk>>"


class TaskTexts:
    def __init__(self, task: Any, max_tokens: int | None) -> None:
        self.task = task
        self.max_tokens = max_tokens
        self._order_checked = False
        self.source, self.target = (
            Vocabulary(task.source_dictionary.symbols),
            Vocabulary(task.target_dictionary.symbols),
        )
        self.no_words = {task.target_dictionary.pad(), task.target_dictionary.eos()}

    def batch(self, sample: dict[str, Any]) -> Batch:
        target = sample["target"]
        sources = [self._words(self.source, ids) for ids in sample["net_input"]["src_tokens"].tolist()]
        references = [self._words(self.target, ids) for ids in target.tolist()]
        # Not the batch's own length: a batch of short references must still show a text to be too long.
        max_tokens = self.max_tokens or max(self._usual_limit, target.size(1) + 1)
        return Batch(sources, references, max_tokens, target.device)

    def training_references(self) -> Iterator[Words]:
        dataset = self._training_set
        return (self._words(self.target, dataset[index]["target"].tolist()) for index in range(len(dataset)))

    def warn_if_unordered(self, delimiters: Sequence[str]) -> None:
        if not self._order_checked and all(
            len(split_sentences(words, delimiters)) < 2 for words in self._spread
        ):
            logger.warning(
                "the order rewards will always be 0: the references have one sentence each. "
                f"A sentence ends at {' '.join(delimiters)} as a word of its own, so tokenise the corpus."
            )
        self._order_checked = True

    @cached_property
    def mean_length(self) -> float:
        """Of the training references, in words."""
        return fmean(map(len, self._spread))

    @cached_property
    def _spread(self) -> list[Words]:
        """An even sample of the training references."""
        dataset = self._training_set
        indices = np.linspace(0, len(dataset) - 1, min(len(dataset), 1000)).astype(int).tolist()
        return [self._words(self.target, dataset[index]["target"].tolist()) for index in indices]

    @cached_property
    def _usual_limit(self) -> int:
        dataset = self._training_set
        sizes = getattr(dataset, "tgt_sizes", None)
        return int(1.25 * np.percentile(dataset.sizes if sizes is None else sizes, 99)) + 1

    @property
    def _training_set(self) -> Any:
        if "train" not in self.task.datasets:  # as under fairseq-validate
            self.task.load_dataset("train")
        return self.task.dataset("train")

    def _words(self, vocabulary: Vocabulary, ids: list[int]) -> Words:
        return vocabulary.words([number for number in ids if number not in self.no_words], UNKNOWN_REFERENCE)[
            0
        ]
