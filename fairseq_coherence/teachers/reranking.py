"""Choose among candidates with no reference: the others stand in for it (minimum Bayes risk)."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import permutations
from typing import Protocol

import numpy as np

from fairseq_coherence.metrics.overlap import bleu_batch, rouge_l_batch
from fairseq_coherence.metrics.unknown_words import mask_hypothesis, mask_reference

OVERLAPS: dict[str, Callable[[list[list[str]], list[list[str]]], np.ndarray]] = {
    "bleu1": partial(bleu_batch, order=1, smooth=True),
    "bleu4": partial(bleu_batch, order=4, smooth=True),
    "rouge_l": rouge_l_batch,
}


class PairScorer(Protocol):
    def score(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[float]: ...


class Overlap:
    """One of OVERLAPS in a teacher's place."""

    def __init__(self, name: str) -> None:
        self.metric = OVERLAPS[name]

    def score(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[float]:
        ours = [mask_hypothesis(text).split() for text in hypotheses]
        return self.metric(ours, [mask_reference(text).split() for text in references]).tolist()


def consensus(teacher: PairScorer, candidates: Sequence[str]) -> list[float]:
    """Each candidate's mean reward, with each of the others as the gold text."""
    if len(candidates) < 2:
        return [0.0] * len(candidates)
    pairs = list(permutations(range(len(candidates)), 2))
    rewards = teacher.score([candidates[row] for row, _ in pairs], [candidates[other] for _, other in pairs])
    means = [0.0] * len(candidates)
    for (row, _), reward in zip(pairs, rewards, strict=True):
        means[row] += reward / (len(candidates) - 1)
    return means
