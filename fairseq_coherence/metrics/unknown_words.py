"""Keep an unknown word in a hypothesis from matching an unknown word in its reference.

Texts spell the two as fairseq prints them: `<unk>` and `<<unk>>`. A tokeniser or a character metric would
still find `unk` in both, so a text is masked before it meets one: each side gets a character of its own.
"""

import re

UNKNOWN_HYPOTHESIS, UNKNOWN_REFERENCE = "<unk>", "<<unk>>"
UNKNOWN = re.compile(f"{UNKNOWN_REFERENCE}|{UNKNOWN_HYPOTHESIS}")
IN_HYPOTHESIS, IN_REFERENCE = "\ue000", "\ue001"  # from Unicode's private-use area


def mask_hypothesis(text: str) -> str:
    return UNKNOWN.sub(IN_HYPOTHESIS, text)


def mask_reference(text: str) -> str:
    return UNKNOWN.sub(IN_REFERENCE, text)
