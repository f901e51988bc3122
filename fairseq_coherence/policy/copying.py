"""A loss on copied tokens. The model is sure of them, so the policy gradient barely moves them."""

import torch
from torch import Tensor

COPIED_TOKENS = 3  # so many in a row that came before are a copy
LEAST_DOUBT = 1e-4  # float32 cannot tell a surer token from a certain one


def copied_steps(prefix: list[int], tokens: list[int]) -> list[int]:
    """The places among `tokens` of those in a run that came before, in the prefix or in themselves."""
    text, seen, copied = prefix + tokens, set(), set[int]()
    for start in range(len(text) - COPIED_TOKENS + 1):
        run = tuple(text[start : start + COPIED_TOKENS])
        if run in seen:
            copied.update(range(start, start + COPIED_TOKENS))
        seen.add(run)
    return sorted(place - len(prefix) for place in copied if place >= len(prefix))


def unlikelihood(log_probs: Tensor) -> Tensor:
    """The sum of -log(1 - p) (Welleck et al. 2020, "Neural text generation with unlikelihood training")."""
    return -(-torch.expm1(log_probs)).clamp(min=LEAST_DOUBT).log().sum()
