"""The imitation loss: KL(oracle || policy) at each state of a rolled-in tree."""

import torch
from torch import Tensor

from fairseq_coherence.devices import to_device
from fairseq_coherence.tree.imitation import Imitation, word_divergences
from fairseq_coherence.tree.networks.base import TreeNetwork
from fairseq_coherence.tree.oracles import previous_occurrences, valid_words
from fairseq_coherence.tree.slots.rollin import roll_in_policy
from fairseq_coherence.tree.structure import END, PAD
from fairseq_coherence.tree.trajectories import SlotColumns, is_word, stack_trees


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
    """(batch, steps), 0 at padding."""
    rows, steps = (actions != PAD).nonzero(as_tuple=True)
    taken = actions[rows, steps]
    word_steps = is_word(taken).nonzero()[:, 0]
    word_rows = rows[word_steps]
    columns = SlotColumns.of(slots[word_rows, steps[word_steps]])
    words = targets[word_rows]
    valid = valid_words(previous_occurrences(targets)[word_rows], columns.after, columns.before)

    closing, log_probs = network.score(features[rows, steps], word_steps, words)
    at_words = word_divergences(imitation, words, valid, log_probs)
    at_steps = torch.where(taken == END, -closing, 0.0).index_add(0, word_steps, at_words)
    return at_steps.new_zeros(actions.shape).index_put((rows, steps), at_steps)
