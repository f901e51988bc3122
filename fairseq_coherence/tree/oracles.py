"""Oracles: distributions over the valid actions of a slot, and the registry for users' own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_coherence.errors import UserError


@dataclass(frozen=True)
class Choices:
    """What an oracle sees of many slots at once. Column j is position j of the slot's target sentence.

    Attributes:
        words: (slots, length), ids in the dictionary, where commoner words have smaller ids
        valid: (slots, length), true at the leftmost occurrence of each word of the slot's span
        log_probs: (slots, length), the policy's, without gradient; None unless the oracle uses the policy
        beta: the annealing weight, which falls from 1 to 0
        vocabulary: the word that each id stands for
    """

    words: Tensor
    valid: Tensor
    log_probs: Tensor | None = None
    beta: float = 1.0
    vocabulary: Sequence[str] = ()


Weigh = Callable[[Choices], Tensor]


@dataclass(frozen=True)
class Oracle:
    name: str
    weigh: Weigh
    uses_policy: bool

    def distribution(self, choices: Choices) -> Tensor:
        """(slots, length): the oracle's weights, normalised over the valid words."""
        weights = self.weigh(choices)
        if not isinstance(weights, Tensor) or weights.shape != choices.valid.shape:
            raise UserError(f"--oracle {self.name} must return a tensor shaped like `choices.valid`")
        weights = torch.where(choices.valid, weights.detach().float(), 0.0)
        totals = weights.sum(1, keepdim=True)
        if self.weigh.__module__ != __name__:
            sound = (weights >= 0).all() & (totals > 0).all() & totals.isfinite().all()
            # An overflow in half precision is no fault of the oracle's, and the trainer must see it.
            if not sound and (choices.log_probs is None or choices.log_probs.isfinite().all()):
                raise UserError(f"--oracle {self.name} must give weights of 0 or more, not all 0 in any slot")
        return weights / totals


_ORACLES: dict[str, Oracle] = {}


def register_oracle(name: str, uses_policy: bool = False) -> Callable[[Weigh], Weigh]:
    """Make a function `Choices -> (slots, length) weights` available as `--oracle name`.

    An oracle that does not use the policy is rolled in by drawing from its own weights.
    """

    def register(weigh: Weigh) -> Weigh:
        if name in _ORACLES and _ORACLES[name].weigh.__module__ == __name__:
            raise UserError(f"the oracle {name} is built in: register yours under another name")
        _ORACLES[name] = Oracle(name, weigh, uses_policy)
        return weigh

    return register


def find_oracle(name: str) -> Oracle:
    if name not in _ORACLES:
        raise UserError(
            f"--oracle {name} is unknown: use one of {', '.join(_ORACLES)}, or an --oracle-module"
        )
    return _ORACLES[name]


def previous_occurrences(targets: Tensor) -> Tensor:
    """(batch, length): where each word last stood before, or -1."""
    ordered, positions = targets.sort(dim=1, stable=True)
    previous = torch.full_like(targets, -1)
    previous[:, 1:] = torch.where(ordered[:, 1:] == ordered[:, :-1], positions[:, :-1], -1)
    return torch.empty_like(targets).scatter_(1, positions, previous)


def valid_words(previous: Tensor, after: Tensor, before: Tensor) -> Tensor:
    """(slots, length): the leftmost occurrence of each word between `after` and `before`, both (slots,)."""
    positions = torch.arange(previous.size(1), device=previous.device)
    return (positions > after[:, None]) & (positions < before[:, None]) & (previous <= after[:, None])


@register_oracle("left_right")
def left_right(choices: Choices) -> Tensor:
    return choices.valid.cumsum(1) == 1


@register_oracle("uniform")
def uniform(choices: Choices) -> Tensor:
    return choices.valid / choices.valid.sum(1, keepdim=True)


@register_oracle("coaching", uses_policy=True)
def coaching(choices: Choices) -> Tensor:
    assert choices.log_probs is not None
    return choices.log_probs.masked_fill(~choices.valid, -torch.inf).softmax(1)


@register_oracle("annealed", uses_policy=True)
def annealed(choices: Choices) -> Tensor:
    return choices.beta * uniform(choices) + (1 - choices.beta) * coaching(choices)
