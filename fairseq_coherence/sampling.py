"""Pick tokens from a model's scores, on its device, so that no row of the vocabulary goes to the host."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_BLOCK = 64


def draw(logits: Tensor, temperature: float = 1.0, top_k: int = 0, top_p: float = 0.0) -> Tensor:
    """One sample from each row. On a CPU this is several times faster than torch.multinomial.

    Args:
        logits: (rows, vocabulary)
        temperature: divides the logits
        top_k: keep only this many likeliest tokens; 0 or less keeps all
        top_p: keep only the likeliest tokens that reach this probability together; 0 or less keeps all
    """
    probabilities = F.softmax(logits.float() / temperature, dim=1)
    uniforms = torch.rand(len(logits), device=logits.device)
    return _invert_distribution(probabilities, uniforms, top_k, top_p)[0]


def draw_words(log_probs: Tensor, uniforms: Tensor, top_k: int, top_p: float) -> tuple[Tensor, Tensor]:
    """As `draw`, from the caller's own random numbers.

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
    words, kept = _invert_distribution(log_probs.sub_(best).exp_(), uniforms, top_k, top_p)
    return words, best[:, 0] + kept.log()


def top_words(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(count)` for (rows, words), several times faster on a CPU, where topk is not vectorised.

    The best words lie in the `count` blocks with the highest maxima, or in the part block at the end.
    """
    rows, words = scores.shape
    if count == 1 and rows < 8:
        return scores.max(1, keepdim=True)
    blocks = words // _BLOCK
    if not scores.is_cpu or blocks < 4 * count or rows < 8:
        return scores.topk(count)
    best_blocks = scores[:, : blocks * _BLOCK].unflatten(1, (blocks, _BLOCK)).amax(2).topk(count).indices
    inside = (best_blocks.unsqueeze(2) * _BLOCK + torch.arange(_BLOCK)).flatten(1)
    candidates = torch.cat([inside, torch.arange(blocks * _BLOCK, words).expand(rows, -1)], dim=1)
    values, places = scores.gather(1, candidates).topk(count)
    return values, candidates.gather(1, places)


def _invert_distribution(
    weights: Tensor, uniforms: Tensor, top_k: int, top_p: float
) -> tuple[Tensor, Tensor]:
    """The drawn words, and the total weight that the cuts kept. `weights` is overwritten."""
    if top_k > 0 or top_p > 0:
        weights *= weights >= _least_kept(weights, top_k, top_p)
    totals = weights.cumsum_(1)
    # In (0, total], so that a word of no probability is never the first to reach it.
    point = (1 - uniforms[:, None]).clamp(min=1e-12) * totals[:, -1:]
    words = torch.searchsorted(totals, point)[:, 0].clamp(max=totals.size(1) - 1)
    return words, totals[:, -1]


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
