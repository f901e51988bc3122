"""The few best of many scores."""

import torch
from torch import Tensor

_BLOCK = 64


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
