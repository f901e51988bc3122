"""fairseq stops at 200 tokens unless told otherwise, and ignores a task's own default."""

import sys
from argparse import Namespace
from dataclasses import fields
from typing import Any

from fairseq.dataclass.configs import GenerationConfig

from fairseq_coherence.compat.messages import started_by_fairseq
from fairseq_coherence.errors import flag

FAIRSEQ_MAX_LEN_B = 200


def length_limit_is_unset(generation: Any) -> bool:
    """Whether the caller left --max-len-a and --max-len-b alone, so that the task may choose."""
    limits = getattr(generation, "max_len_a", 0), getattr(generation, "max_len_b", FAIRSEQ_MAX_LEN_B)
    return limits == (0, FAIRSEQ_MAX_LEN_B) and not max_len_b_is_given(generation)


def max_len_b_is_given(generation: Any) -> bool:
    """Tell a 200 that was asked for from fairseq's default."""
    return is_given(generation, "max_len_b")


def is_given(generation: Any, name: str) -> bool:
    """Whether the caller set a generation flag, even if to its default."""
    if isinstance(generation, Namespace):
        if hasattr(generation, f"{name}_given"):
            return getattr(generation, f"{name}_given")
        if not all(hasattr(generation, field.name) for field in fields(GenerationConfig)):
            return hasattr(generation, name)  # not a parser's, so it has only what its maker chose
    # A parsed configuration keeps no trace of what was typed.
    typed = {argument.split("=")[0] for argument in sys.argv} if started_by_fairseq() else set()
    return bool(typed & {flag(name), f"generation.{name}"})
