"""The tokens that guided decoding writes: one greedy candidate, and others that stray from it."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

SHORTLIST = 10  # the other candidates draw from this many likeliest tokens
FIRST_WORD_TEMPERATURE = 1.0
LATER_TEMPERATURE = 0.5


@dataclass
class Sampling:
    """As fairseq's flags. A limit below 0 is none."""

    top_k: int = -1
    top_p: float = -1.0


def varied_tokens(log_probs: Tensor, ranks: Tensor, opening: Tensor, step: int, candidates: int) -> Tensor:
    """(rows,): the likeliest token for a candidate of rank 0, and a draw from the shortlist for the others.

    The noise depends on the rank and the step alone, so a text depends on neither its batch nor a seed.

    Args:
        log_probs: (rows, vocabulary)
        ranks, opening: (rows,); the second is true at a sentence's first token
    """
    shortlist, tokens = log_probs.topk(min(SHORTLIST, log_probs.size(1)))
    noise = _gumbel_noise(step, candidates, log_probs.device)[ranks, : tokens.size(1)]
    temperature = torch.where(opening, FIRST_WORD_TEMPERATURE, LATER_TEMPERATURE).unsqueeze(1)
    return tokens.gather(1, (shortlist + temperature * noise).argmax(1, keepdim=True)).squeeze(1)


@lru_cache(maxsize=4096)
def _gumbel_noise(step: int, candidates: int, device: torch.device) -> Tensor:
    """(candidates, shortlist), with none for the first candidate."""
    uniform = torch.rand(candidates, SHORTLIST, generator=torch.Generator().manual_seed(step))
    noise = -(-uniform.clamp(min=1e-20).log()).log()
    noise[0] = 0
    return noise.to(device, non_blocking=True)


def sampled_tokens(log_probs: Tensor, sampling: Sampling) -> Tensor:
    """(rows,): an independent draw from each row of (rows, vocabulary)."""
    size = log_probs.size(1)
    probabilities, tokens = log_probs.softmax(1), None
    if sampling.top_k > 0 or sampling.top_p > 0:
        probabilities, tokens = probabilities.topk(min(sampling.top_k, size) if sampling.top_k > 0 else size)
    if sampling.top_p > 0:
        mass_before = probabilities.cumsum(1) - probabilities
        probabilities = probabilities * (mass_before < sampling.top_p)
    drawn = torch.multinomial(probabilities, 1)
    return (drawn if tokens is None else tokens.gather(1, drawn)).squeeze(1)
