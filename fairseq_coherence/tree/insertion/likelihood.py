"""What a network makes of finished trees, in one pass: their log-probabilities, and the imitation loss."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_coherence.policy.projection import chosen_log_probs
from fairseq_coherence.tree.imitation import Imitation, word_divergences
from fairseq_coherence.tree.insertion.level import ActionModel
from fairseq_coherence.tree.insertion.network import InsertionNetwork
from fairseq_coherence.tree.insertion.trees import Trees
from fairseq_coherence.tree.networks.base import EncodedSource
from fairseq_coherence.tree.oracles import previous_occurrences, valid_words


def divergences(
    network: InsertionNetwork, encoded: EncodedSource, trees: Trees, imitation: Imitation
) -> Tensor:
    """(batch,): KL(oracle || policy), summed over each tree's slots."""
    after, before = trees.neighbours()
    features = network.read_trees(encoded, trees, after, before)
    ends = network.end_logits(features.flatten(0, 1)).view(len(features), -1)
    closing = _at_closed_slots(F.logsigmoid(ends), trees, after, before)

    slots = trees.slot_of_word(after, before)
    written = rows, positions = trees.written.nonzero(as_tuple=True)
    features = features.take_along_dim(slots[:, :, None], 1)  # (batch, length, dim): of each word's slot
    weights, biases = network.output_parameters(trees.words)
    logits = torch.baddbmm(biases[:, None], features, weights.transpose(1, 2))[written].float()
    # One word's log-probability gives the softmax's normaliser, and so that of every other word.
    taken = chosen_log_probs(
        features[written],
        network.embedding.weight,
        network.output_bias + network.output_mask,
        network.embedding.known(trees.words[written]),
    )
    taken = taken + F.logsigmoid(-ends.gather(1, slots)[written])
    log_probs = logits - logits.gather(1, positions[:, None]) + taken[:, None]  # (words, length)

    valid = valid_words(previous_occurrences(trees.words)[rows], after[written], before[written])
    at_words = word_divergences(imitation, trees.words[rows], valid, log_probs)
    return (-closing.sum((1, 2))).index_add(0, rows, at_words)


def action_log_probs(model: ActionModel, encoded: Sequence[EncodedSource], trees: Trees) -> Tensor:
    """(batch, length, 3): of writing each word, and of closing the slots on its left and right. Else 0."""
    after, before = trees.neighbours()
    pairs = zip(model.networks, encoded, strict=True)
    features = [network.read_trees(own, trees, after, before) for network, own in pairs]
    close, go_on = model.end_log_probs(features)

    written = trees.written.nonzero(as_tuple=True)
    their_slots = written[0], trees.slot_of_word(after, before)[written]
    options = model.word_log_probs([own[their_slots] for own in features])
    ids = model.ensemble.embedding.known(trees.words[written])
    taken = options.gather(1, ids[:, None])[:, 0] + go_on[their_slots]
    words = close.new_zeros(trees.words.shape).index_put(written, taken)
    return torch.cat([words[:, :, None], _at_closed_slots(close, trees, after, before)], 2)


def _at_closed_slots(values: Tensor, trees: Trees, after: Tensor, before: Tensor) -> Tensor:
    """(batch, length, 2): `values` (batch, slots) at the slots that closed, and 0 elsewhere."""
    closed = trees.open_slots() & ~trees.filled_slots(after, before)
    return torch.where(closed, values.view_as(closed), 0.0)
