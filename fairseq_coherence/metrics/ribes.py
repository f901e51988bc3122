"""RIBES (Isozaki et al. 2010): Kendall's tau of the word order, with precision and brevity penalties."""

import math
from collections.abc import Sequence

from fairseq_coherence.metrics.kendall import count_concordance
from fairseq_coherence.metrics.ngrams import new_vocabulary
from fairseq_coherence.metrics.suffixes import shared_prefix_lengths, sort_suffixes

ALPHA, BETA = 0.25, 0.10


def ribes(hypothesis: Sequence[str], reference: Sequence[str]) -> float:
    """The RIBES of one sentence, from 0 to 1."""
    positions = align(hypothesis, reference)
    aligned = len(positions)
    if aligned == 0 or (aligned == 1 and len(reference) > 1):
        return 0.0
    ascending, _ = count_concordance(enumerate(positions))
    tau = ascending / math.comb(aligned, 2) if aligned > 1 else 1.0
    brevity = min(1.0, math.exp(1 - len(reference) / len(hypothesis)))
    return tau * (aligned / len(hypothesis)) ** ALPHA * brevity**BETA


def align(hypothesis: Sequence[str], reference: Sequence[str]) -> list[int]:
    """The reference position of each hypothesis word that has one.

    A repeated word is placed by its shortest context, left before right, that each text has exactly once.
    """
    found = _unique_contexts(hypothesis, reference)
    for from_end, (length, position) in _unique_contexts(hypothesis[::-1], reference[::-1]).items():
        word = len(hypothesis) - 1 - from_end
        if word not in found or length <= found[word][0]:
            found[word] = (length, len(reference) - 1 - position)
    return [found[word][1] for word in sorted(found)]


def _unique_contexts(hypothesis: Sequence[str], reference: Sequence[str]) -> dict[int, tuple[int, int]]:
    """For each word that starts an n-gram that each text has once: the least n, and its reference start.

    In the sorted suffixes of both texts, such an n-gram starts two neighbours and neither suffix beside them.
    So the time does not grow with n, which in a looping text is nearly the whole length.
    """
    number = new_vocabulary()
    tokens = [number[word] for word in (*hypothesis, None, *reference)]
    starts = sort_suffixes(tokens)
    shared = shared_prefix_lengths(tokens, starts)
    found = {}
    for row in range(1, len(starts)):
        ours, theirs = sorted(starts[row - 1 : row + 1])
        length = max(shared[row - 1], shared[row + 1]) + 1
        if ours < len(hypothesis) < theirs and length <= shared[row]:
            found[ours] = (length, theirs - len(hypothesis) - 1)
    return found
