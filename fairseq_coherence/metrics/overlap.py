"""Example-level BLEU and ROUGE-L from 0 to 1, with pycocoevalcap's values, for rewards and evaluation.

Texts are sequences of any hashable tokens. Equal tokens match, so a caller with unknown words gives
those of the references a token of their own.
"""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import LCSseq

from fairseq_coherence.metrics.ngrams import Tokens, check_paired, count_pairs, flatten, new_vocabulary

ROUGE_BETA = 1.2
# pycocoevalcap adds these to every numerator and denominator. They show in BLEU-4 of short texts.
_TINY, _SMALL = 1e-15, 1e-9


def bleu(hypothesis: Tokens, reference: Tokens, order: int, smooth: bool = False) -> float:
    """One pair's BLEU. `smooth` adds one to both counts of each order above 1 (Lin and Och 2004)."""
    return float(bleu_batch([hypothesis], [reference], order, smooth)[0])


def bleu_batch(
    hypotheses: Sequence[Tokens], references: Sequence[Tokens], order: int, smooth: bool = False
) -> np.ndarray:
    """`bleu` of each pair: (pairs,)."""
    check_paired(hypotheses, references)
    if order < 1:
        raise ValueError(f"the order of BLEU must be at least 1, not {order}")
    pairs = len(hypotheses)
    ids, lengths = flatten([*hypotheses, *references], new_vocabulary())
    precision = np.ones(pairs)
    for shift, counts in enumerate(count_pairs(ids, lengths, order)):
        matches = np.bincount(counts.pair, np.minimum(counts.in_hypothesis, counts.in_reference), pairs)
        total = np.maximum(lengths[:pairs] - shift, 0)
        added = int(smooth and shift > 0)
        precision *= (matches + added + _TINY) / (total + added + _SMALL)
    ratio = (lengths[:pairs] + _TINY) / (lengths[pairs:] + _SMALL)
    brevity = np.exp(np.minimum(1 - 1 / ratio, 0))
    return precision ** (1 / order) * brevity


def rouge_l(hypothesis: Tokens, reference: Tokens) -> float:
    """The F-measure of the longest common subsequence."""
    return float(rouge_l_batch([hypothesis], [reference])[0])


def rouge_l_batch(hypotheses: Sequence[Tokens], references: Sequence[Tokens]) -> np.ndarray:
    """`rouge_l` of each pair: (pairs,)."""
    check_paired(hypotheses, references)
    scores = np.ones(len(hypotheses))  # two empty texts are equal, as in pycocoevalcap
    for row, (hypothesis, reference) in enumerate(zip(hypotheses, references, strict=True)):
        weighted_length = len(hypothesis) + ROUGE_BETA**2 * len(reference)
        if weighted_length:
            # rapidfuzz is fastest on small integers, and would take "a" and 97 for the same token.
            number = new_vocabulary().__getitem__
            common = LCSseq.similarity(list(map(number, hypothesis)), list(map(number, reference)))
            scores[row] = (1 + ROUGE_BETA**2) * common / weighted_length
    return scores
