"""The imitation loss: KL(oracle || policy) at each state of a rolled-in tree."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_coherence.devices import to_device
from fairseq_coherence.tree.networks.base import TreeNetwork
from fairseq_coherence.tree.oracles import Choices, Oracle, find_oracle, previous_occurrences, valid_words
from fairseq_coherence.tree.slots.rollin import roll_in_policy
from fairseq_coherence.tree.structure import END, PAD
from fairseq_coherence.tree.trajectories import SlotColumns, is_word, stack_trees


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


def imitate(
    network: TreeNetwork,
    source: Tensor,
    targets: Tensor,
    imitation: Imitation,
    trajectories: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each sentence's summed KL (batch,), and the slots and actions that it was measured on.

    Args:
        source: (batch, source length)
        targets: (batch, length), padded on the right
        trajectories: slots and actions from `stack_trees`; without them, the policy rolls in
    """
    encoded = network.encode(source)
    if trajectories is None:
        oracle, sample = imitation.oracle, imitation.sample_rollin
        trees = roll_in_policy(
            network,
            encoded,
            targets,
            imitation.rho,
            sample,
            oracle.prior,
            imitation.vocabulary,
            oracle.depth_cost,
        )
        slots, actions = (to_device(tensor, targets.device) for tensor in stack_trees(trees))
    else:
        slots, actions = trajectories
    features = network(encoded, slots)
    return divergences(network, features, slots, actions, targets, imitation).sum(1), slots, actions


def divergences(
    network: TreeNetwork,
    features: Tensor,
    slots: Tensor,
    actions: Tensor,
    targets: Tensor,
    imitation: Imitation,
) -> Tensor:
    """(batch, steps), 0 at padding. Oracle targets span a sentence's positions, never the vocabulary."""
    rows, steps = (actions != PAD).nonzero(as_tuple=True)
    taken = actions[rows, steps]
    word_steps = is_word(taken).nonzero()[:, 0]
    word_rows = rows[word_steps]
    columns = SlotColumns.of(slots[word_rows, steps[word_steps]])
    words = targets[word_rows]
    valid = valid_words(previous_occurrences(targets)[word_rows], columns.after, columns.before)

    closing, log_probs = network.score(features[rows, steps], word_steps, words)
    log_probs = torch.where(valid, log_probs, 0.0)
    seen = log_probs.detach() if imitation.oracle.uses_policy else None
    oracle = imitation.oracle.distribution(Choices(words, valid, seen, imitation.beta, imitation.vocabulary))
    at_words = (torch.xlogy(oracle, oracle) - oracle * log_probs).sum(1)
    at_steps = torch.where(taken == END, -closing, 0.0).index_add(0, word_steps, at_words)
    return at_steps.new_zeros(actions.shape).index_put((rows, steps), at_steps)
