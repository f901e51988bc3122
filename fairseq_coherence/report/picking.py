"""Choose the examples that a report shows: at random, by a score, or by name."""

import math
import random
from collections.abc import Sequence

from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.comparison import Evaluation

PICKS = {
    "random": "Drawn at random.",
    "best": "The best texts of {last}, by {score}.",
    "worst": "The worst texts of {last}, by {score}.",
    "gains": "Where {last} gains most over {first}, by {score}.",
    "losses": "Where {last} loses most to {first}, by {score}.",
}
_LOWER_IS_BETTER = ("inverted", "repeated_sentences", "extra_ingredients")
_NEITHER_IS_BETTER = ("length_ratio", "mean_length", "mean_span", "unique")
_DEFAULT_SCORES = ("teacher_reward", "rouge_l", "kendall_tau", "chrf", "bleu")


def direction(score: str) -> int:
    """1 if a higher value of the score is better, -1 if a lower one is, and otherwise 0."""
    return 0 if score in _NEITHER_IS_BETTER else -1 if score in _LOWER_IS_BETTER else 1


def choose_ids(available: int, count: int, seed: int) -> list[int]:
    """`count` ids below `available`, drawn at random and then sorted."""
    return sorted(random.Random(seed).sample(range(available), min(count, available)))


def found_ids(text: str, titles: Sequence[str]) -> list[int]:
    """The ids whose titles hold `text`, whatever the case and the spacing, which tokenising changes."""
    wanted, *searched = ("".join(each.casefold().split()) for each in (text, *titles))
    ids = [id for id, title in enumerate(searched) if wanted in title]
    if not ids:
        raise UserError(f"--find {text}: no title or source has this text")
    return ids


def ranking_score(evaluation: Evaluation, name: str | None) -> str:
    """The score by which examples are ranked: `name`, or a default that every system has."""
    usable = [
        score
        for score in evaluation.score_names
        if score not in _NEITHER_IS_BETTER and all(score in found for found in evaluation.statistics)
    ]
    if not usable:
        raise UserError("--pick needs a score that ranks texts: give --ref or --teacher")
    if name is not None and name not in usable:
        raise UserError(f"--by {name}: choose from {', '.join(usable)}")
    return name or next((score for score in _DEFAULT_SCORES if score in usable), usable[0])


def ranked_ids(pick: str, score: str, values: Sequence[Sequence[float]], count: int) -> list[int]:
    """The ids that `pick` puts first. An example whose score is undefined is never picked.

    Args:
        values: (systems, examples), of the score that is named `score`
    """
    keys = values[-1]
    if pick in ("gains", "losses"):
        keys = [last - first for first, last in zip(values[0], values[-1], strict=True)]
    highest_first = (pick in ("best", "gains")) != (score in _LOWER_IS_BETTER)
    defined = [id for id, key in enumerate(keys) if not math.isnan(key)]
    return sorted(defined, key=keys.__getitem__, reverse=highest_first)[:count]
