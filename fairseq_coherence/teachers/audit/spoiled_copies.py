"""How often a next-step teacher prefers gold texts to corrupted copies of them."""

import random
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from fairseq_coherence.errors import UserError
from fairseq_coherence.teachers.audit.stock_texts import best_stock_text
from fairseq_coherence.teachers.negatives.texts import CORRUPTIONS
from fairseq_coherence.teachers.next_step import NextStepTeacher
from fairseq_coherence.text.chat import Text

TEMPLATES_TRIED, TEMPLATES_TRIED_IF_SLOW = 20, 5


class Finding(NamedTuple):
    """Over the texts that a corruption changes.

    Attributes:
        reward: the copies' mean score, and `gold_reward` their originals'
        gold_wins: the percentage of originals that score strictly higher than their copy
        template: of the stock text, with its gaps
    """

    texts: int
    reward: float
    gold_reward: float
    gold_wins: float
    template: str = ""


def audit(
    teacher: NextStepTeacher, texts: Sequence[Text], sources: Sequence[str | None], seed: int = 1
) -> dict[str, Finding]:
    """A finding for the gold texts and for each corruption. Three are left out where there are no sources."""
    pairs = [
        (sentences, source) for sentences, source in zip(map(teacher.split, texts), sources, strict=True)
    ]
    gold, sources = [text for text, _ in pairs if text], [source for text, source in pairs if text]
    if len(gold) < 2 or all(len(text) < 2 for text in gold):
        raise UserError("an audit needs at least two texts, and some with more than one sentence")
    draw = random.Random(seed)
    ring = draw.sample(range(len(gold)), len(gold))
    other = dict(zip(ring, ring[1:] + ring[:1], strict=True))
    copies = {
        kind: [corrupt(text, gold[other[row]], draw) for row, text in enumerate(gold)]
        for kind, corrupt in CORRUPTIONS.items()
    }
    copies["reversed"] = [text[::-1] for text in gold]
    templates = {}
    if teacher.reads_source and any(sources):
        copies["one_size_fits_all"] = [_best_template(teacher, gold, sources, draw)] * len(gold)
        stock = best_stock_text(teacher, gold, [source or "" for source in sources], draw)
        copies["stock_text"], templates["stock_text"] = stock.texts, " ".join(stock.template)
    else:  # with nothing that it should be about, another text is as good as this one
        del copies["unrelated"]

    gold_scores = teacher.score(gold, sources)
    findings = {"gold": Finding(len(gold), fmean(gold_scores), fmean(gold_scores), 0.0)}
    for kind, corrupted in copies.items():
        if rows := [row for row, text in enumerate(gold) if corrupted[row] != text]:
            scores = teacher.score([corrupted[row] for row in rows], [sources[row] for row in rows])
            originals = [gold_scores[row] for row in rows]
            wins = fmean(original > score for original, score in zip(originals, scores, strict=True))
            findings[kind] = Finding(
                len(rows), fmean(scores), fmean(originals), 100 * wins, templates.get(kind, "")
            )
    return findings


def _best_template(
    teacher: NextStepTeacher, gold: list[list[str]], sources: Sequence[str | None], draw: random.Random
) -> list[str]:
    """Of a few gold texts, the one that scores best under the others' sources."""
    count = TEMPLATES_TRIED_IF_SLOW if teacher.is_slow else TEMPLATES_TRIED
    tried = draw.sample(range(len(gold)), min(len(gold), count))

    def appeal(template: int) -> float:
        others = [sources[row] for row in tried if row != template]
        return fmean(teacher.score([gold[template]] * len(others), others))

    return gold[max(tried, key=appeal)]
