"""How often a teacher prefers gold texts to spoiled copies of them."""

import math
import random
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

from fairseq_coherence.errors import UserError
from fairseq_coherence.teachers.audit.cheats import best_cheats
from fairseq_coherence.teachers.audit.stock_texts import best_stock_text, judged_scores
from fairseq_coherence.teachers.negatives.texts import CORRUPTIONS, fillers, thinned
from fairseq_coherence.teachers.next_step import NextStepTeacher
from fairseq_coherence.teachers.paper.teacher import PaperTeacher
from fairseq_coherence.teachers.ready.teacher import ReadyTeacher
from fairseq_coherence.text.chat import Text

TEMPLATES_TRIED, TEMPLATES_TRIED_IF_SLOW = 50, 5

Sentences = list[str]
# The score of each text in the place of its row's gold text: after that source, or beside that reference.
Scorer = Callable[[Sequence[Sentences], Sequence[int]], list[float]]


class AuditRow(NamedTuple):
    """Over the texts that one way of spoiling changes.

    Attributes:
        reward: the copies' mean score
        share: that, as a percentage of their originals'. Log-probabilities count as probabilities.
        gold_wins: the percentage of originals that score strictly higher than their copy
        template: of the stock text, with its gaps
    """

    reward: float
    share: float
    texts: int
    gold_wins: float | None = None
    template: str | None = None

    def to_json(self) -> dict[str, float | str]:
        return {name: value for name, value in self._asdict().items() if value is not None}


def audit(
    teacher: NextStepTeacher | PaperTeacher,
    texts: Sequence[Text],
    sources: Sequence[str | None],
    seed: int = 1,
) -> dict[str, AuditRow]:
    """A row for the gold texts, and one for each way of spoiling them. A paper's teacher reads no sources."""
    split = [_sentences(teacher, text) for text in texts]
    every_score = _scorer(teacher, split, sources)(split, range(len(split)))
    kept = [row for row, text in enumerate(split) if text and not math.isnan(every_score[row])]
    gold, sources = [split[row] for row in kept], [sources[row] for row in kept]
    if len(gold) < 2 or all(len(text) < 2 for text in gold):
        raise UserError(
            "an audit needs at least two texts that it can judge, some with two sentences or more"
        )
    gold_scores, score = [every_score[row] for row in kept], _scorer(teacher, gold, sources)
    copies, template = _spoiled(teacher, gold, sources, score, random.Random(seed))

    table = {"gold": AuditRow(fmean(gold_scores), 100.0, len(gold))}
    for kind, spoiled in copies.items():
        changed = [row for row, text in enumerate(gold) if spoiled[row] != text]
        scores = score([spoiled[row] for row in changed], changed)
        pairs = [
            (gold_scores[row], copy)
            for row, copy in zip(changed, scores, strict=True)
            if not math.isnan(copy)
        ]
        if pairs:
            gold_reward, reward = map(fmean, zip(*pairs, strict=True))
            share = 100 * _share(teacher, reward, gold_reward)
            wins = 100 * fmean(original > copy for original, copy in pairs)
            table[kind] = AuditRow(
                reward, share, len(pairs), wins, template if kind == "stock_text" else None
            )
    return table


def _spoiled(
    teacher: NextStepTeacher | PaperTeacher,
    gold: list[Sentences],
    sources: Sequence[str | None],
    score: Scorer,
    draw: random.Random,
) -> tuple[dict[str, list[Sentences]], str | None]:
    """Each kind's copy of every text, and the stock text with its gaps."""
    ring = draw.sample(range(len(gold)), len(gold))
    other = dict(zip(ring, ring[1:] + ring[:1], strict=True))
    copies = {
        kind: [corrupt(text, gold[other[row]], draw) for row, text in enumerate(gold)]
        for kind, corrupt in CORRUPTIONS.items()
    }
    copies["reversed"] = [text[::-1] for text in gold]
    if isinstance(teacher, PaperTeacher):
        copies["one_size_fits_all"] = [_best_template(gold, score, TEMPLATES_TRIED, draw)] * len(gold)
        copies["filler"] = fillers(gold)
        # The order is intact, so these should keep their reward.
        copies["thinned"] = [[thinned(each, teacher.delimiters, draw) for each in text] for text in gold]
        return copies, None
    if not (teacher.reads_source and any(sources)):
        del copies["unrelated"]  # with nothing that it should be about, another text is as good as this one
        return copies, None
    tried = TEMPLATES_TRIED_IF_SLOW if teacher.is_slow else TEMPLATES_TRIED
    copies["one_size_fits_all"] = [_best_template(gold, score, tried, draw)] * len(gold)
    stock = best_stock_text(teacher, gold, [source or "" for source in sources], draw)
    copies["stock_text"] = stock.texts
    copies["padded"] = [text + padding for text, padding in zip(gold, stock.texts, strict=True)]
    if isinstance(teacher, ReadyTeacher):  # it judges chat models, whose cheats are not those of a corpus
        copies |= best_cheats(teacher, gold, [source or "" for source in sources], draw)
    return copies, " ".join(stock.template)


def _best_template(gold: list[Sentences], score: Scorer, count: int, draw: random.Random) -> Sentences:
    """Of a few gold texts, the one that scores best in the others' places."""
    tried = draw.sample(range(len(gold)), min(len(gold), count))

    def appeal(template: int) -> float:
        others = [row for row in tried if row != template]
        return fmean(judged_scores(score([gold[template]] * len(others), others)))

    return gold[max(tried, key=appeal)]


def _sentences(teacher: NextStepTeacher | PaperTeacher, text: Text) -> Sentences:
    if isinstance(teacher, NextStepTeacher):
        return teacher.split(text)
    assert isinstance(text, str), "a paper's teacher splits running text by itself"
    return list(map(" ".join, teacher.sentences_of(text)))


def _scorer(
    teacher: NextStepTeacher | PaperTeacher, gold: list[Sentences], sources: Sequence[str | None]
) -> Scorer:
    if isinstance(teacher, NextStepTeacher):
        return lambda texts, rows: teacher.score(texts, [sources[row] for row in rows])
    written = partial(_running_text, delimiters=teacher.delimiters)
    return lambda texts, rows: teacher.score(list(map(written, texts)), [written(gold[row]) for row in rows])


def _running_text(text: Sentences, delimiters: Sequence[str]) -> str:
    """A last sentence with no delimiter would run into its new neighbour once it has moved."""
    closed = [
        each if each.rpartition(" ")[2] in delimiters else f"{each} {delimiters[0]}" for each in text[:-1]
    ]
    return " ".join([*closed, *text[-1:]])


def _share(teacher: NextStepTeacher | PaperTeacher, reward: float, gold_reward: float) -> float:
    if isinstance(teacher, NextStepTeacher):
        return math.exp(reward - gold_reward)
    if gold_reward <= 0:
        raise UserError("the teacher gives these texts no reward, so there are no shares")
    return reward / gold_reward
