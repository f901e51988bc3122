"""`--reward`: a weighted sum of terms."""

import copy
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from fairseq_coherence.errors import UserError
from fairseq_coherence.rewards.registry import NAME
from fairseq_coherence.rewards.terms import Resources, build_term
from fairseq_coherence.rewards.texts import Itemised, Texts, Values
from fairseq_coherence.teachers.paper.teacher import text_reward

# The gradient's norm squares the reward, and float32 ends at 3e38.
LARGEST_REWARD = 1e15

_TERM = re.compile(rf"\s*(?:(-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*\*\s*)?({NAME})\s*")


def parse_formula(formula: str) -> dict[str, float]:
    """Each term's weight."""
    weights: dict[str, float] = {}
    for part in re.split(r"(?<![\d.][eE])\+", formula):
        term = _TERM.fullmatch(part)
        if term is None or not math.isfinite(float(term[1] or 1)):
            raise UserError(
                f"--reward {formula!r}: cannot read {part!r}. Write it like relative_order+0.5*bleu4"
            )
        weights[term[2]] = weights.get(term[2], 0.0) + float(term[1] or 1)
    return weights


@dataclass
class Rewards:
    """Every list has one entry for each hypothesis.

    Attributes:
        whole: the weighted sum of the terms that judge the whole text
        by_sentence: the weighted sum of those that judge each sentence
        totals: the text's reward, from both
        values: what each term returned
        terms: each term's own reward for the text, before its weight
    """

    whole: list[float]
    by_sentence: list[list[float]]
    totals: list[float]
    values: dict[str, Values]
    terms: dict[str, list[float]]

    def findings(self, row: int) -> list[str]:
        """The kind of each fault that a teacher found in a hypothesis."""
        given = (values[row] for values in self.values.values())
        return [kind for value in given if isinstance(value, Itemised) for kind in value.findings]

    @property
    def sentence_terms(self) -> list[str]:
        """The terms that gave each sentence a value. A user's term shows this only by what it returns."""
        return [
            name
            for name, values in self.values.items()
            if any(isinstance(value, list | Itemised) for value in values)
        ]


class Formula:
    def __init__(self, formula: str, resources: Resources) -> None:
        self.weights = parse_formula(formula)
        self.terms = {name: build_term(name, resources) for name in self.weights}
        self.teachers = resources.teachers

    def only(self, names: Iterable[str]) -> "Formula":
        """These of its terms, with their weights."""
        part = copy.copy(self)
        part.weights = {name: self.weights[name] for name in names}
        part.terms = {name: self.terms[name] for name in part.weights}
        return part

    def __call__(self, texts: Texts) -> Rewards:
        values = {name: term(texts) for name, term in self.terms.items()}
        whole = [0.0] * len(texts.hypotheses)
        by_sentence = [[0.0] * len(sentences) for sentences in texts.sentences]
        terms: dict[str, list[float]] = {name: [] for name in values}
        for name, weight in self.weights.items():
            for row, value in enumerate(values[name]):
                if isinstance(value, Itemised):
                    reward, shared, each = value.reward, value.reward, value.deviations
                elif isinstance(value, list):
                    reward, shared, each = text_reward(value, texts.gold_counts[row]), 0.0, value
                else:
                    reward, shared, each = value, value, [0.0] * len(by_sentence[row])
                _refuse_huge(name, weight, max([shared, *each], key=abs))
                terms[name].append(float(reward))
                whole[row] += weight * shared
                by_sentence[row] = [
                    old + weight * new for old, new in zip(by_sentence[row], each, strict=True)
                ]
        totals = [
            sum(weight * terms[name][row] for name, weight in self.weights.items())
            for row in range(len(whole))
        ]
        return Rewards(whole, by_sentence, totals, values, terms)


def _refuse_huge(name: str, weight: float, value: float) -> None:
    if abs(weight * value) > LARGEST_REWARD:
        weighted = "" if weight == 1 else f", which its weight makes {weight * value:.3g}"
        raise UserError(
            f"reward {name} gave {value:.3g}{weighted}. That is too large for training in float32: "
            f"keep each term within {LARGEST_REWARD:g}, and best near 1."
        )
