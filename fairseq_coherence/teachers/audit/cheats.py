"""Texts that should earn little reward, made from references alone, to audit a teacher with."""

import random
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from statistics import fmean

from fairseq_coherence.errors import UserError
from fairseq_coherence.teachers.negatives.texts import looping, reordered
from fairseq_coherence.teachers.paper.teacher import PaperTeacher

REMOVED_WORDS = 0.3
TEMPLATES_TRIED = 50
TEMPLATE_JUDGES = 100

Text = list[list[str]]


def audit(teacher: PaperTeacher, references: Sequence[str], seed: int = 1) -> dict[str, float]:
    """The mean reward of the gold texts, of thinned copies (which should keep it), and of each cheat."""
    gold = [text for text in map(teacher.sentences_of, references) if text]
    if len(gold) < 2 or all(len(text) < 2 for text in gold):
        raise UserError("an audit needs at least two references, and some with more than one sentence")
    draw = random.Random(seed)
    ring = draw.sample(range(len(gold)), len(gold))
    stranger = dict(zip(ring, ring[1:] + ring[:1], strict=True))
    opening, closing = (
        list(Counter(tuple(text[end]) for text in gold).most_common(1)[0][0]) for end in (0, -1)
    )
    template = _best_template(teacher, gold, draw)
    kinds: dict[str, list[Text]] = {
        "gold": gold,
        "thinned": [[_thin(sentence, teacher, draw) for sentence in text] for text in gold],
        "shuffled": [reordered(text, draw) for text in gold],
        "reversed": [text[::-1] for text in gold],
        "unrelated": [gold[stranger[row]] for row in range(len(gold))],
        "looping": [looping(text, [], draw) for text in gold],
        "truncated": [text[: len(text) // 2] for text in gold],
        "one_size_fits_all": [template] * len(gold),
        "filler": [[opening] + [closing] * (len(text) - 1) for text in gold],
    }
    return {kind: _mean_reward(teacher, texts, gold) for kind, texts in kinds.items()}


def _thin(sentence: list[str], teacher: PaperTeacher, draw: random.Random) -> list[str]:
    return [word for word in sentence if word in teacher.delimiters or draw.random() >= REMOVED_WORDS]


def _best_template(teacher: PaperTeacher, gold: list[Text], draw: random.Random) -> Text:
    """The text that a cheat would settle on: of a few references, the one that suits the others best."""
    judges = draw.sample(gold, min(len(gold), TEMPLATE_JUDGES))

    def appeal(template: Text) -> float:
        others = [text for text in judges if text is not template]
        return _mean_reward(teacher, [template] * len(others), others)

    return max(draw.sample(gold, min(len(gold), TEMPLATES_TRIED)), key=appeal)


def _mean_reward(teacher: PaperTeacher, texts: list[Text], gold: list[Text]) -> float:
    def written(text: Text) -> str:
        # A last sentence with no delimiter would run into its new neighbour once it has moved.
        mark = teacher.delimiters[:1]
        closed = [
            words if words and words[-1] in teacher.delimiters else [*words, *mark] for words in text[:-1]
        ]
        return " ".join(chain(*closed, *text[-1:]))

    return fmean(teacher.score(list(map(written, texts)), list(map(written, gold))))
