"""What a network makes of finished trees, in one pass: their log-probabilities, and the imitation loss."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_coherence.policy.projection import chosen_log_probs
from fairseq_coherence.tree.insertion.network import InsertionNetwork
from fairseq_coherence.tree.insertion.trees import Trees
from fairseq_coherence.tree.networks.base import Encoded
from fairseq_coherence.tree.oracles import Choices, previous_occurrences, valid_words
from fairseq_coherence.tree.slots.imitation import Imitation


class _Pass(NamedTuple):
    """In float32. The last three have a row for each written word of the batch."""

    closing: Tensor  # (batch, length, 2): log P(<end>) at the slots that closed, and 0 elsewhere
    written: tuple[Tensor, ...]  # each word's row and position
    valid: Tensor  # (words, length): the valid actions of the slot that it took
    log_probs: Tensor  # (words, length): of each word of its sentence, in that slot


def _read(
    network: InsertionNetwork,
    encoded: Encoded,
    trees: Trees,
    temperature: float = 1.0,
    threshold: float = 0.5,
) -> _Pass:
    after, before = trees.neighbours()
    features = network.read_trees(encoded, trees, after, before)
    ends = network.end_logits(features.flatten(0, 1), temperature, threshold).view(len(features), -1)
    closed = trees.open_slots() & ~trees.filled_slots(after, before)
    closing = torch.where(closed, F.logsigmoid(ends).view_as(closed), 0.0)

    slots, written = trees.slot_of_word(after, before), trees.written.nonzero(as_tuple=True)
    features = features.gather(1, slots[:, :, None].expand(-1, -1, features.size(2)))
    weights, biases = network.output_parameters(trees.words)
    logits = torch.baddbmm(biases[:, None], features, weights.transpose(1, 2))[written].float() / temperature
    # One word's log-probability gives the softmax's normaliser, and so that of every other word.
    taken = chosen_log_probs(
        features[written] / temperature,
        network.embedding.weight,
        (network.output_bias + network.output_mask) / temperature,
        network.embedding.known(trees.words[written]),
    )
    taken = taken + F.logsigmoid(-ends.gather(1, slots)[written])
    log_probs = logits - logits.gather(1, written[1][:, None]) + taken[:, None]
    valid = valid_words(previous_occurrences(trees.words)[written[0]], after[written], before[written])
    return _Pass(closing, written, valid, log_probs)


def divergences(network: InsertionNetwork, encoded: Encoded, trees: Trees, imitation: Imitation) -> Tensor:
    """(batch,): KL(oracle || policy), summed over each tree's slots."""
    closing, (rows, _), valid, log_probs = _read(network, encoded, trees)
    log_probs = torch.where(valid, log_probs, 0.0)
    seen = log_probs.detach() if imitation.oracle.uses_policy else None
    choices = Choices(trees.words[rows], valid, seen, imitation.beta, imitation.vocabulary)
    oracle = imitation.oracle.distribution(choices)
    at_words = (torch.xlogy(oracle, oracle) - oracle * log_probs).sum(1)
    return (-closing.sum((1, 2))).index_add(0, rows, at_words)


def action_log_probs(
    network: InsertionNetwork,
    encoded: Encoded,
    trees: Trees,
    temperature: float = 1.0,
    threshold: float = 0.5,
) -> Tensor:
    """(batch, length, 3): of writing each word, and of closing the slots on its left and right. Else 0."""
    closing, written, _, log_probs = _read(network, encoded, trees, temperature, threshold)
    words = closing.new_zeros(trees.words.shape).index_put(
        written, log_probs.gather(1, written[1][:, None])[:, 0]
    )
    return torch.cat([words[:, :, None], closing], 2)
