"""Oracles: distributions over the valid actions of a slot, and the registry for users' own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fairseq_coherence.errors import UserError
from fairseq_coherence.tree.structure import UNKNOWN

AUTO = "auto"  # no oracle itself: training chooses between `left_right` and `annealed`
COMMON_WORDS = 10  # how many of a corpus's commonest words may start a phrase
_FIRST_IDS = tuple(range(UNKNOWN + 1, UNKNOWN + 1 + COMMON_WORDS))


@dataclass(frozen=True)
class Choices:
    """What an oracle sees of many slots at once. Column j is position j of the slot's target sentence.

    Attributes:
        words: (slots, length), ids in the dictionary, where commoner words have smaller ids
        valid: (slots, length), true at the leftmost occurrence of each word of the slot's span
        log_probs: (slots, length), the policy's, without gradient; None unless the oracle uses the policy
        beta: the annealing weight, which falls from 1 to 0
        vocabulary: the word that each id stands for
        commonest: the ids of the ten commonest words of the training targets
        prior: the fixed oracle from which annealing starts; None stands for `uniform`
        depth_cost: what coaching takes from a word's log-probability for each place that it is off the middle
    """

    words: Tensor
    valid: Tensor
    log_probs: Tensor | None = None
    beta: float = 1.0
    vocabulary: Sequence[str] = ()
    commonest: Sequence[int] = _FIRST_IDS
    prior: "Oracle | None" = None
    depth_cost: float = 0.0


Weigh = Callable[[Choices], Tensor]


@dataclass(frozen=True)
class Oracle:
    name: str
    weigh: Weigh
    uses_policy: bool
    # Settings of a run, which `distribution` hands on in the `Choices`.
    commonest: Sequence[int] = _FIRST_IDS
    prior: "Oracle | None" = None
    depth_cost: float = 0.0

    def distribution(self, choices: Choices) -> Tensor:
        """(slots, length): the oracle's weights, normalised over the valid words."""
        weights = self.weigh(
            replace(choices, commonest=self.commonest, prior=self.prior, depth_cost=self.depth_cost)
        )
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
        if name == AUTO or (name in _ORACLES and _ORACLES[name].weigh.__module__ == __name__):
            raise UserError(f"the oracle {name} is built in: register yours under another name")
        _ORACLES[name] = Oracle(name, weigh, uses_policy)
        return weigh

    return register


def is_oracle(name: str) -> bool:
    return name in _ORACLES


def find_oracle(name: str, flag: str = "--oracle") -> Oracle:
    if name not in _ORACLES:
        raise UserError(f"{flag} {name} is unknown: use one of {', '.join(_ORACLES)}, or an --oracle-module")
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


def _positions_and_first(valid: Tensor) -> tuple[Tensor, Tensor]:
    """Every position (length,), and where each span starts (slots, 1)."""
    return torch.arange(valid.size(1), device=valid.device), valid.byte().argmax(1, keepdim=True)


def off_middle(valid: Tensor) -> Tensor:
    """(slots, length): how many places each word is from midway between the first and the last valid one."""
    positions, first = _positions_and_first(valid)
    last = (positions * valid).amax(1, keepdim=True)
    return (positions - (first + last) / 2).abs()


@register_oracle("balanced")
def balanced(choices: Choices) -> Tensor:
    """The word midway between the first and the last valid one, or the nearest, the left one of two."""
    nearest = off_middle(choices.valid).masked_fill(~choices.valid, torch.inf).argmin(1, keepdim=True)
    return torch.zeros_like(choices.valid).scatter(1, nearest, True)


@register_oracle("phrases")
def phrases(choices: Choices) -> Tensor:
    """The leftmost common word at least two places after the span's first word, or else that first word.

    Common words mostly start phrases, which then grow side by side, each from left to right.
    """
    positions, first = _positions_and_first(choices.valid)
    common = torch.zeros_like(choices.valid)
    for word in choices.commonest:
        common |= choices.words == word
    splits = choices.valid & common & (positions >= first + 2)
    return positions == torch.where(splits.any(1, keepdim=True), splits.byte().argmax(1, keepdim=True), first)


def less_depth_cost(logits: Tensor, valid: Tensor, cost: float) -> Tensor:
    """How much coaching likes each word. Without a cost, a learned order can win by becoming a chain."""
    return (logits - cost * off_middle(valid) if cost else logits).masked_fill(~valid, -torch.inf)


@register_oracle("coaching", uses_policy=True)
def coaching(choices: Choices) -> Tensor:
    assert choices.log_probs is not None
    return less_depth_cost(choices.log_probs, choices.valid, choices.depth_cost).softmax(1)


@register_oracle("annealed", uses_policy=True)
def annealed(choices: Choices) -> Tensor:
    prior = uniform(choices) if choices.prior is None else choices.prior.distribution(choices)
    return choices.beta * prior + (1 - choices.beta) * coaching(choices)
