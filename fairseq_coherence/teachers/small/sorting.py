"""Search for the best order of a text's sentences."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_coherence.devices import to_device
from fairseq_coherence.teachers.small.inputs import PrefixTree, Sentence, Source
from fairseq_coherence.teachers.small.network import NextStepNetwork

EXACT_UP_TO = 6  # sentences; all 720 orders are tried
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
    orders, remaining, scores = places.new_zeros(1, 0), places.unsqueeze(0), precedes.new_zeros(1)
    for left in range(count, 0, -1):
        judgement = network(encoded, prefixes, numbers[remaining])
        gains = (
            F.log_softmax(judgement.fit, 1)
            + STEP_WEIGHT * judgement.sentence_log_probs()
            + PRECEDENCE_WEIGHT * precedes[remaining.unsqueeze(2), remaining.unsqueeze(1)].sum(2)
        )
        totals = (scores.unsqueeze(1) + gains).flatten()
        scores, best = totals.topk(len(totals) if count <= EXACT_UP_TO else min(BEAM, len(totals)))
        parent, choice = best // left, best % left
        placed = remaining[parent, choice]
        orders = torch.cat([orders[parent], placed.unsqueeze(1)], 1)
        others = places[: left - 1]
        remaining = remaining[parent].gather(1, others + (others >= choice.unsqueeze(1)))
        prefixes = network.advance(encoded, prefixes.select(parent), numbers[placed])
    ending = F.logsigmoid(network(encoded, prefixes, numbers[orders[:, :1]]).end)
    scores, ranking = (scores + STEP_WEIGHT * ending).sort(descending=True, stable=True)
    return orders[ranking], scores
