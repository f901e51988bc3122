"""Search for the best order of a text's sentences, from a judgement of every pair of them."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_coherence.teachers import sorting
from fairseq_coherence.teachers.ready.network import Judgement, Verdict

BEAM = 720


def search(openings: Judgement, links: Judgement) -> tuple[list[list[int]], Tensor]:
    """Orders and their scores, the best first.

    Placing a sentence earns the log-probability that it follows the last one, that it comes anywhere
    before each of those that are still to be placed, and that the text goes on or ends after it.

    Args:
        openings: of each sentence as the first
        links: of each sentence after each other, in the order of `itertools.permutations`
    """
    count = len(openings.end)
    in_order = (
        links.verdicts[:, [Verdict.NEXT, Verdict.LATER]].logsumexp(1) - links.verdicts[:, Verdict.EARLIER]
    )
    ahead = _square(in_order, count)
    precedes = F.logsigmoid(ahead - ahead.t()).fill_diagonal_(0)  # (sentences, sentences)
    follows = _square(F.logsigmoid(links.fit), count)
    ends = _square(links.end, count)

    def gain(beam: sorting.Beam) -> Tensor:
        ahead_of_the_rest = sorting.ahead_of_the_rest(precedes, beam.remaining)
        if not beam.orders.size(1):
            return ahead_of_the_rest + F.logsigmoid(openings.fit)[beam.remaining]
        link = beam.orders[:, -1:], beam.remaining
        is_last = beam.remaining.size(1) == 1
        return ahead_of_the_rest + follows[link] + F.logsigmoid(ends[link] if is_last else -ends[link])

    beam = sorting.search(count, gain, BEAM, precedes.device)
    return beam.orders.tolist(), beam.scores


def _square(values: Tensor, count: int) -> Tensor:
    """(count, count), with zeros on the diagonal."""
    return torch.zeros(count, count).masked_scatter(~torch.eye(count, dtype=torch.bool), values)
