"""Search for the best order of a text's sentences, from a judgement of every pair of them."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_coherence.teachers.ready.network import Judgement, Verdict

BEAM = 720  # every order of up to 6 sentences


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

    orders = torch.zeros(1, 0, dtype=torch.long)  # (beam, placed)
    remaining = torch.ones(1, count)  # (beam, sentences), 1 for those that are not placed
    scores = torch.zeros(1)
    for placed in range(count):
        gains = remaining @ precedes.t()
        gains += follows[orders[:, -1]] if placed else F.logsigmoid(openings.fit)
        if placed:
            is_last = placed == count - 1
            gains += F.logsigmoid(ends[orders[:, -1]] * (1 if is_last else -1))
        totals = (scores.unsqueeze(1) + gains).masked_fill(remaining == 0, -torch.inf)
        scores, best = totals.flatten().topk(min(BEAM, len(orders) * (count - placed)))
        parents = best // count
        chosen = (best % count).unsqueeze(1)
        orders = torch.cat([orders[parents], chosen], 1)
        remaining = remaining[parents].scatter(1, chosen, 0)
    return orders.tolist(), scores


def _square(values: Tensor, count: int) -> Tensor:
    """(count, count), with zeros on the diagonal."""
    return torch.zeros(count, count).masked_scatter(~torch.eye(count, dtype=torch.bool), values)
