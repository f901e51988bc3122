"""A translation-like task's batches and training texts as whole words, for rewards."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from fairseq_coherence.policy.self_critical import Batch
from fairseq_coherence.rewards.texts import Words
from fairseq_coherence.subwords import Vocabulary

# As fairseq prints it. A model that writes <unk> must not be paid for a match.
UNKNOWN_REFERENCE = "<<unk>>"


class TaskTexts:
    def __init__(self, task: Any, max_tokens: int | None) -> None:
        self.task = task
        self.max_tokens = max_tokens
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

    @cached_property
    def mean_length(self) -> float:
        """Of the training references, in words, from an even sample of them."""
        dataset = self._training_set
        indices = np.linspace(0, len(dataset) - 1, min(len(dataset), 1000)).astype(int).tolist()
        return float(
            np.mean([len(self._words(self.target, dataset[index]["target"].tolist())) for index in indices])
        )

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
