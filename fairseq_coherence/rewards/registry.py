"""Rewards that users write."""

import inspect
import re
from collections.abc import Callable
from typing import TypeVar

from fairseq_coherence.errors import UserError

BUILT_IN = (
    "absolute_order",
    "relative_order",
    "next_step",
    "bleu1",
    "bleu4",
    "rouge_l",
    "cider",
    "chrf",
    "ingredient_coverage",
)
NAME = r"[A-Za-z_]\w*"

UserReward = TypeVar("UserReward", bound=Callable[[list[str], list[str], list[str]], object])

REGISTERED: dict[str, Callable[[list[str], list[str], list[str]], object]] = {}


def register_reward(name: str) -> Callable[[UserReward], UserReward]:
    """Make `function(sources, hypotheses, references)` a term of `--reward`.

    The three lists are equally long, and hold whole words with spaces between. For each hypothesis the
    function returns one number, or a list with one number for each of its sentences.
    """
    if not isinstance(name, str) or not re.fullmatch(NAME, name):
        raise UserError(
            f'a reward needs a name of letters, digits and _, as in @register_reward("x"), not {name!r}'
        )
    if name in BUILT_IN:
        raise UserError(f"{name} is a built-in reward: register yours under another name")

    def register(function: UserReward) -> UserReward:
        try:
            inspect.signature(function).bind([], [], [])
        except TypeError:
            raise UserError(
                f"reward {name} must be a function of (sources, hypotheses, references)"
            ) from None
        REGISTERED[name] = function
        return function

    return register
