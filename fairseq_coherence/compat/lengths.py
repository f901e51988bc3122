"""fairseq stops at 200 tokens unless told otherwise, and ignores a task's own default."""

import sys
from typing import Any

FAIRSEQ_MAX_LEN_B = 200


def length_limit_is_unset(generation: Any) -> bool:
    """fairseq's default counts as no choice, unless the command line spells it out."""
    typed = any(argument.split("=")[0] in ("--max-len-b", "generation.max_len_b") for argument in sys.argv)
    limits = getattr(generation, "max_len_a", 0), getattr(generation, "max_len_b", FAIRSEQ_MAX_LEN_B)
    return limits == (0, FAIRSEQ_MAX_LEN_B) and not typed
