"""RIBES (Isozaki et al. 2010): Kendall's tau of the word order, with precision and brevity penalties."""

import bisect
import math
from collections.abc import Hashable, Sequence

from fairseq_coherence.metrics.ngrams import new_vocabulary

ALPHA, BETA = 0.25, 0.10


def ribes(hypothesis: Sequence[str], reference: Sequence[str]) -> float:
    """From 0 to 1."""
    positions = align(hypothesis, reference)
    aligned = len(positions)
    if aligned == 0 or (aligned == 1 and len(reference) > 1):
        return 0.0
    earlier: list[int] = []
    ascending = 0
    for position in positions:
        ascending += bisect.bisect_left(earlier, position)
        bisect.insort(earlier, position)
    tau = ascending / math.comb(aligned, 2) if aligned > 1 else 1.0
    brevity = min(1.0, math.exp(1 - len(reference) / len(hypothesis)))
    return tau * (aligned / len(hypothesis)) ** ALPHA * brevity**BETA


def align(hypothesis: Sequence[str], reference: Sequence[str]) -> list[int]:
    """The reference position of each hypothesis word that has one.

    A repeated word is placed by its shortest context, left before right, that each text has exactly once.
    """
    found: dict[int, int] = {}
    pending = list(range(len(hypothesis)))
    ours: Sequence[Hashable] = hypothesis  # by start position, the n-grams of `context` + 1 words
    theirs: Sequence[Hashable] = reference
    context = 0
    while pending:
        in_ours, in_theirs = _starts(ours), _starts(theirs)
        undecided = []
        for word in pending:
            starts = [s for s in (word - context, word) if 0 <= s < len(ours) and ours[s] in in_theirs]
            unique = [s for s in starts if len(in_ours[ours[s]]) == len(in_theirs[ours[s]]) == 1]
            if unique:
                found[word] = in_theirs[ours[unique[0]]][0] + word - unique[0]
            elif starts:
                undecided.append(word)
        pending, context = undecided, context + 1
        number = new_vocabulary()
        ours = [number[pair] for pair in zip(ours, hypothesis[context:], strict=False)]
        theirs = [number[pair] for pair in zip(theirs, reference[context:], strict=False)]
    return [found[word] for word in sorted(found)]


def _starts(ngrams: Sequence[Hashable]) -> dict[Hashable, list[int]]:
    starts: dict[Hashable, list[int]] = {}
    for start, ngram in enumerate(ngrams):
        starts.setdefault(ngram, []).append(start)
    return starts
