"""What a small teacher gains by placing each sentence, in the search for the best order."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_coherence.devices import to_device
from fairseq_coherence.teachers import sorting
from fairseq_coherence.teachers.small.inputs import PrefixTree
from fairseq_coherence.teachers.small.network import NextStepNetwork, Prefixes
from fairseq_coherence.teachers.word_ids import Sentence, Source

BEAM = 64
STEP_WEIGHT = 0.5
PRECEDENCE_WEIGHT = 0.5


def search(network: NextStepNetwork, source: Source, sentences: Sequence[Sentence]) -> tuple[Tensor, Tensor]:
    """Orders (orders, sentences) and their scores (orders,), the best first.

    Placing a sentence earns its log-probability as the next step, the log of its share among the sentences
    still to be placed, and the log-probability that it precedes each of those.
    """
    tree, count = PrefixTree(), len(sentences)
    numbers = to_device([tree.number(sentence) for sentence in sentences], network.device)
    tree.add(source, [])
    encoded = network.encode(tree)
    places, vectors = torch.arange(count, device=network.device), encoded.vectors[numbers]
    logits = network.precedence(vectors, vectors.mean(0).expand_as(vectors), places[:, None], places[None])
    precedes = F.logsigmoid(logits).fill_diagonal_(0)  # (sentences, sentences)

    prefixes = network.start(encoded, count)

    def follow(beam: sorting.Beam) -> Prefixes:
        return network.advance(encoded, prefixes.select(beam.parents), numbers[beam.orders[:, -1]])

    def gain(beam: sorting.Beam) -> Tensor:
        nonlocal prefixes
        if beam.orders.size(1):
            prefixes = follow(beam)
        steps = network(encoded, prefixes, numbers[beam.remaining])
        return (
            F.log_softmax(steps.fit, 1)
            + STEP_WEIGHT * steps.sentence_log_probs()
            + PRECEDENCE_WEIGHT * sorting.ahead_of_the_rest(precedes, beam.remaining)
        )

    beam = sorting.search(count, gain, BEAM, network.device)
    ending = F.logsigmoid(network(encoded, follow(beam), numbers[beam.orders[:, :1]]).end)
    scores, ranking = (beam.scores + STEP_WEIGHT * ending).sort(descending=True, stable=True)
    return beam.orders[ranking], scores
