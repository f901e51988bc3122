"""A policy under a temporary change to its model."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from torch import Tensor

from fairseq_coherence.policy.forks import Branching, Family
from fairseq_coherence.policy.protocol import ForkingPolicy, Rollouts


@dataclass
class PolicyWithin:
    """`policy` writes and scores texts inside `change()`. Its supervised loss is left as it is."""

    policy: ForkingPolicy
    change: Callable[[], AbstractContextManager[object]]

    def likelihood_loss(self) -> tuple[Tensor, int]:
        return self.policy.likelihood_loss()

    def roll_out(self, inputs: Tensor, sampled: int, temperature: float, max_tokens: int) -> Rollouts:
        with self.change():
            return self.policy.roll_out(inputs, sampled, temperature, max_tokens)

    def log_probs(self, rollouts: Rollouts, temperature: float) -> Tensor:
        with self.change():
            return self.policy.log_probs(rollouts, temperature)

    def roll_out_forks(self, branching: Branching, max_tokens: int) -> Family:
        with self.change():
            return self.policy.roll_out_forks(branching, max_tokens)

    def fork_log_probs(self, family: Family, temperature: float) -> tuple[Tensor, Tensor]:
        with self.change():
            return self.policy.fork_log_probs(family, temperature)
