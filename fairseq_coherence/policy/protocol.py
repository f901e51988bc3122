"""What self-critical training asks of a model. A task's `rollout_policy(model, sample)` gives it."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from fairseq_coherence.policy.forks import Branching, Family


@dataclass
class Rollouts:
    """Decoded texts, one a row.

    Attributes:
        inputs: (rows,), each row's position in the batch
        actions: (rows, steps), in the order taken, with anything past a row's length
        lengths: (rows,), the number of actions, those that end a text or close a slot included
        texts: each row's ids in the target dictionary, in reading order, with no end symbol
    """

    inputs: Tensor
    actions: Tensor
    lengths: Tensor
    texts: list[list[int]]

    def first(self, rows: int, steps: int | None = None) -> "Rollouts":
        """The first `rows`. Passing their greatest length as `steps` saves a wait for the device."""
        lengths = self.lengths[:rows]
        steps = int(lengths.max()) if steps is None else steps
        return Rollouts(self.inputs[:rows], self.actions[:rows, :steps], lengths, self.texts[:rows])


class Policy(Protocol):
    """One model on one batch. The caller turns dropout and gradients on and off."""

    def likelihood_loss(self) -> tuple[Tensor, int]:
        """The supervised loss of the references, summed, in float32, and the number of its terms."""

    def roll_out(self, inputs: Tensor, sampled: int, temperature: float, max_tokens: int) -> Rollouts:
        """Decode one text for each of `inputs` (rows,): the first `sampled` by sampling, the rest greedily.

        Samples come from torch's global generator.
        """

    def log_probs(self, rollouts: Rollouts, temperature: float) -> Tensor:
        """(rows, steps) in float32, 0 past each row's end, under the very distribution that was sampled."""


class ForkingPolicy(Policy, Protocol):
    """A policy that writes from left to right, and so can try several sentences after one prefix."""

    def roll_out_forks(self, branching: Branching, max_tokens: int) -> Family:
        """One rollout for each input, with siblings at all or some of its sentence starts."""

    def fork_log_probs(self, family: Family, temperature: float) -> tuple[Tensor, Tensor]:
        """Both in float32.

        Returns:
            log_probs: (siblings, steps), 0 past each one's end, under the very distribution that was sampled
            end_logits: (forks,), the log-odds of ending the text there, at a temperature of 1
        """
