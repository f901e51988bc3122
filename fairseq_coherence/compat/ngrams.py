"""--no-repeat-ngram-size. fairseq's main compares the padding after each hypothesis, so it blocks nothing."""

import math
from typing import Any

import torch
from torch import Tensor


def block_repeated_ngrams(written: Tensor, log_probs: Tensor, size: int) -> Tensor:
    """Rule out each word that would complete an n-gram which its row already has.

    A row with no other word left, as under a forced prefix, is not changed.

    Args:
        written: (rows, time), without the start symbol and without padding
        log_probs: (rows, vocabulary), of the next word
    """
    time = written.size(1)
    if time < size:
        return log_probs
    ngrams = written.unfold(1, size, 1)  # (rows, time - size + 1, size)
    repeats = (ngrams[:, :, :-1] == written[:, None, time - size + 1 :]).all(2)
    penalties = log_probs.new_zeros(repeats.shape).masked_fill(repeats, -math.inf)
    blocked = log_probs.scatter_add(1, ngrams[:, :, -1], penalties)
    return torch.where(blocked.amax(1, keepdim=True) > -math.inf, blocked, log_probs)


def blocker_forward(self: Any, tokens: Tensor, lprobs: Tensor, bsz: int, beam_size: int, step: int) -> Tensor:
    return block_repeated_ngrams(tokens[:, 1 : step + 1], lprobs, self.no_repeat_ngram_size)
