"""Choose among candidates with no reference: the others stand in for it (minimum Bayes risk)."""

from collections.abc import Sequence
from itertools import permutations

from fairseq_coherence.teachers.teacher import Teacher


def consensus(teacher: Teacher, candidates: Sequence[str]) -> list[float]:
    """Each candidate's mean reward, with each of the others as the gold text."""
    pairs = list(permutations(range(len(candidates)), 2))
    rewards = teacher.score([candidates[row] for row, _ in pairs], [candidates[other] for _, other in pairs])
    means = [0.0] * len(candidates)
    for (row, _), reward in zip(pairs, rewards, strict=True):
        means[row] += reward / (len(candidates) - 1)
    return means
