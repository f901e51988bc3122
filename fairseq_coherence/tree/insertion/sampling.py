"""Sampling on the device, from random numbers that depend on a row's seed and not on its batch."""

from typing import NamedTuple

from torch import Tensor

from fairseq_coherence.sampling import draw_words

# SplitMix64 (Steele et al. 2014), with its constants as signed numbers.
_STEP = -0x61C8864680B583EB
_ROUNDS = ((30, -0x40A7B892E31B1A47), (27, -0x6B2FB644ECCEEE15))


def _mixed(bits: Tensor) -> Tensor:
    for shift, factor in _ROUNDS:
        bits = (bits ^ ((bits >> shift) & ((1 << (64 - shift)) - 1))) * factor
    return bits


class TreeSampling(NamedTuple):
    """`top_k` and `top_p` cut both of a slot's decisions: whether to close, and which word to take."""

    seeds: Tensor  # (rows, 1)
    top_k: int = -1
    top_p: float = -1.0

    def draws(self, steps: Tensor) -> tuple[Tensor, Tensor]:
        """Two uniform numbers between 0 and 1 for each of the `steps` (rows, slots) of a tree."""
        bits = _mixed(_mixed(self.seeds * _STEP) + steps * _STEP)
        first, second = ((((bits >> shift) & 0x7FFFFF) + 0.5) / (1 << 23) for shift in (40, 16))
        return first, second

    def goes_on(self, go_on: Tensor, draws: Tensor) -> Tensor:
        # Of two outcomes, a cut keeps only the likelier when its probability reaches `top_p`.
        limit = 0.5 if self.top_k == 1 else max(self.top_p, 0.5) if self.top_p > 0 else 1.0
        return go_on.exp() > draws.clamp(1 - limit, limit)

    def words(self, log_probs: Tensor, draws: Tensor) -> Tensor:
        """(slots,), from (slots, vocabulary), which need not be normalised, and `draws` (slots,)."""
        return draw_words(log_probs.clone(), draws, self.top_k, self.top_p)[0]
