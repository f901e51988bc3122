"""The tokens that guided decoding writes: one greedy candidate, and others that stray from it."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from fairseq_coherence.devices import to_device
from fairseq_coherence.sampling import draw

SHORTLIST = 10  # the other candidates draw from this many likeliest tokens
FIRST_WORD_TEMPERATURE = 1.0
LATER_TEMPERATURE = 0.5


@dataclass
class Sampling:
    """As fairseq's flags. A limit below 0 is none."""

    top_k: int = -1
    top_p: float = -1.0


def varied_tokens(
    log_probs: Tensor, opening: Tensor, rows: Tensor, ranks: Tensor, step: int, width: int
) -> Tensor:
    """(candidates,): the likeliest token for a rank of 0, and a draw from the shortlist for the others.

    The noise depends on the rank and the step alone, so a text depends on neither its batch nor a seed.

    Args:
        log_probs: (rows, vocabulary)
        opening: (rows,), true at a sentence's first token
        rows, ranks: (candidates,), each one's row and its rank, which is under `width`
    """
    shortlist, tokens = log_probs.topk(min(SHORTLIST, log_probs.size(1)))
    tempered = shortlist / torch.where(opening, FIRST_WORD_TEMPERATURE, LATER_TEMPERATURE).unsqueeze(1)
    noise = _gumbel_noise(step, width, log_probs.device)[ranks, : tokens.size(1)]
    return tokens[rows, (tempered[rows] + noise).argmax(1)]


@lru_cache(maxsize=4096)
def _gumbel_noise(step: int, width: int, device: torch.device) -> Tensor:
    """(width, shortlist), with none for the first candidate."""
    uniform = torch.rand(width, SHORTLIST, generator=torch.Generator().manual_seed(step))
    noise = -(-uniform.clamp(min=1e-20).log()).log()
    noise[0] = 0
    return to_device(noise, device)


def sampled_tokens(log_probs: Tensor, rows: Tensor, sampling: Sampling) -> Tensor:
    """(candidates,): an independent draw from each of `rows` of the (rows, vocabulary) `log_probs`."""
    size = log_probs.size(1)
    tokens = None
    if sampling.top_k > 0 or sampling.top_p > 0:
        kept = min(sampling.top_k, size) if sampling.top_k > 0 else size
        log_probs, tokens = log_probs.log_softmax(1).topk(kept)
    if sampling.top_p > 0:
        mass_before = log_probs.exp().cumsum(1) - log_probs.exp()
        log_probs = log_probs.masked_fill(mass_before >= sampling.top_p, -torch.inf)
    drawn = draw(log_probs[rows], 1.0)
    return drawn if tokens is None else tokens[rows, drawn]
