"""Keep unknown words from matching each other.

fairseq prints `<unk>` in hypotheses and `<<unk>>` in references. A tokeniser or a character metric would
find `unk` in both, so each side gets a private-use character of its own.
"""

import re

IN_HYPOTHESIS, IN_REFERENCE = "\ue000", "\ue001"
UNKNOWN = re.compile(r"<<unk>>|<unk>")


def mask_hypothesis(text: str) -> str:
    return UNKNOWN.sub(IN_HYPOTHESIS, text)


def mask_reference(text: str) -> str:
    return UNKNOWN.sub(IN_REFERENCE, text)
