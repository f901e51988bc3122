"""Draw words on the model's device, so that no row of the vocabulary is copied to the host."""

import numpy as np
import torch
from torch import Tensor

from fairseq_coherence.tree.slots.top_words import top_words


def draw_words(log_probs: Tensor, uniforms: Tensor, top_k: int, top_p: float) -> tuple[Tensor, Tensor]:
    """One word for each row, by inverting the distribution function of the words that the cuts keep.

    Args:
        log_probs: (rows, vocabulary), which need not be normalised. It is overwritten.
        uniforms: (rows,), each from 0 up to but not including 1
        top_k, top_p: 0 or less for no cut

    Returns:
        The words (rows,), and the log of the total probability of the words that were kept (rows,).
    """
    # An overflow in half precision must still give a word that is allowed.
    log_probs = log_probs.nan_to_num_(nan=0.0, neginf=-torch.inf)
    best = log_probs.amax(1, keepdim=True).clamp(min=torch.finfo(log_probs.dtype).min)
    weights = log_probs.sub_(best).exp_()
    if top_k > 0 or top_p > 0:
        weights *= weights >= _least_kept(weights, top_k, top_p)
    totals = weights.cumsum_(1)
    # In (0, total], so that a word of no probability is never the first to reach it.
    point = (1 - uniforms[:, None]).clamp(min=1e-12) * totals[:, -1:]
    words = torch.searchsorted(totals, point)[:, 0].clamp(max=totals.size(1) - 1)
    return words, best[:, 0] + totals[:, -1].log()


def _least_kept(weights: Tensor, top_k: int, top_p: float) -> Tensor:
    """(rows, 1): the smallest weight that is both among the `top_k` and in the nucleus of mass `top_p`."""
    if top_k > 0:
        descending = top_words(weights, min(top_k, weights.size(1)))[0]
    elif weights.is_cpu:  # where NumPy's sort is vectorised, and torch's is not
        descending = torch.from_numpy(np.sort(weights.numpy())).flip(1)
    else:
        descending = weights.sort(descending=True).values
    if top_p <= 0:
        return descending[:, -1:]
    last = torch.searchsorted(descending.cumsum(1), top_p * weights.sum(1, keepdim=True))
    return descending.gather(1, last.clamp(max=descending.size(1) - 1))
