"""What a tree policy imitates, and its loss at a slot that takes a word: KL(oracle || policy)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_coherence.tree.oracles import Choices, Oracle, find_oracle


@dataclass(frozen=True)
class Imitation:
    """What to imitate, at one point of the schedules."""

    oracle: Oracle
    beta: float = 0.0
    rho: float = 0.0
    sample_rollin: bool = False
    vocabulary: Sequence[str] = ()

    @property
    def prior(self) -> Oracle:
        """The fixed oracle that rolls in with probability rho."""
        return self.oracle.prior or find_oracle("uniform")


def linear_decay(now: float, start: float, end: float) -> float:
    """1 until `start`, then a straight line to 0 at `end`."""
    if now >= end:
        return 0.0
    return 1.0 if now <= start else (end - now) / (end - start)


def word_divergences(imitation: Imitation, words: Tensor, valid: Tensor, log_probs: Tensor) -> Tensor:
    """(slots,): KL(oracle || policy). The oracle spans a sentence's positions, never the vocabulary.

    Args:
        words: (slots, length), each slot's whole target
        valid: (slots, length), its valid actions
        log_probs: (slots, length), the policy's for `words`
    """
    log_probs = torch.where(valid, log_probs, 0.0)
    seen = log_probs.detach() if imitation.oracle.uses_policy else None
    oracle = imitation.oracle.distribution(Choices(words, valid, seen, imitation.beta, imitation.vocabulary))
    return (torch.xlogy(oracle, oracle) - oracle * log_probs).sum(1)
