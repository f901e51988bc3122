"""Draw tokens from a model's logits."""

import torch
from torch import Tensor
from torch.nn import functional as F


def draw(logits: Tensor, temperature: float) -> Tensor:
    """One sample from each row of (rows, vocabulary), by inverting the distribution function.

    On a CPU this is several times faster than torch.multinomial.
    """
    cumulative = F.softmax(logits.float() / temperature, dim=1).cumsum_(1)
    # In (0, total], so that a token of no probability is never the first to reach it.
    threshold = (1 - torch.rand(len(logits), 1, device=logits.device)) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, threshold).squeeze(1).clamp_(max=logits.size(1) - 1)
