"""Build each term that `--reward` can name."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import cast

import numpy as np
from sacrebleu.metrics import CHRF

from fairseq_coherence.errors import UserError
from fairseq_coherence.metrics.cider import CiderD
from fairseq_coherence.metrics.overlap import bleu_batch, rouge_l_batch
from fairseq_coherence.metrics.unknown_words import mask_hypothesis, mask_reference
from fairseq_coherence.rewards.registry import BUILT_IN, REGISTERED
from fairseq_coherence.rewards.texts import Itemised, Term, Texts, Values, Words
from fairseq_coherence.teachers.base import Teacher
from fairseq_coherence.teachers.next_step import NextStepTeacher
from fairseq_coherence.teachers.paper.teacher import PaperTeacher
from fairseq_coherence.teachers.scores import LOWEST
from fairseq_coherence.text.listed_source import ingredients_of
from fairseq_coherence.text.sentences import split_sentences


@dataclass
class Resources:
    """What some terms need beyond the texts."""

    teachers: Mapping[str, Teacher]  # by their order
    training_references: Callable[[], Iterable[Words]]
    cider_sigma: float | None
    has_ingredients: bool


def build_term(name: str, resources: Resources) -> Term:
    if name in REGISTERED:
        return partial(_user_reward, name)
    if name in ("absolute_order", "relative_order"):
        return partial(_order_reward, cast(PaperTeacher, _teacher_for(name, resources.teachers)))
    if name == "next_step":
        return partial(_next_step_reward, cast(NextStepTeacher, _teacher_for(name, resources.teachers)))
    if name in ("bleu1", "bleu4"):
        # Unsmoothed, BLEU-4 is 0 for most samples.
        return partial(_overlap, partial(bleu_batch, order=int(name[-1]), smooth=True))
    if name == "rouge_l":
        return partial(_overlap, rouge_l_batch)
    if name == "cider":
        cider = cache(lambda: CiderD(resources.training_references(), resources.cider_sigma))
        return lambda texts: _overlap(cider().score_batch, texts)
    if name == "chrf":
        return _chrf
    if name == "ingredient_coverage":
        if not resources.has_ingredients:
            raise UserError("--reward ingredient_coverage needs --task recipe_generation")
        return _coverage
    raise UserError(
        f"--reward has no term {name!r}. Choose from {', '.join([*BUILT_IN, *REGISTERED])}, "
        "or register your own in a file given to --reward-module."
    )


def _teacher_for(name: str, teachers: Mapping[str, Teacher]) -> Teacher:
    order = name.removesuffix("_order")
    if order not in teachers:
        lack = (
            f"needs a teacher of {order} order, but --teacher is {next(iter(teachers))}"
            if teachers
            else "needs a teacher"
        )
        raise UserError(
            f"--reward {name} {lack}. Train one with --task sentence_order --order {order}, "
            "then pass its checkpoint with --teacher."
        )
    return teachers[order]


def _order_reward(teacher: PaperTeacher, texts: Texts) -> Values:
    hypotheses, references = (
        [teacher.encode(split_sentences(words, teacher.delimiters)) for words in side]
        for side in (texts.hypotheses, texts.references)
    )
    return teacher.rewards(hypotheses, references, texts.inputs)


def _next_step_reward(teacher: NextStepTeacher, texts: Texts) -> Values:
    values = []
    scores = teacher.score_sentences(texts.sentence_strings, texts.strings()[0])
    for score, sentences in zip(scores, texts.sentence_strings, strict=True):
        if score.not_judged:
            values.append(Itemised(LOWEST, [0.0] * len(sentences)))
            continue
        deviations = [reward - score.reward for _, reward in score.sentences]
        if deviations:
            # The last sentence answers for the end, and for a score that is no plain mean of the steps.
            # So the deviations sum to zero, and cannot cancel a hollow text's lowest score.
            deviations[-1] = -sum(deviations[:-1])
        values.append(Itemised(score.reward, deviations, [finding.kind for finding in score.findings]))
    return values


def _overlap(metric: Callable[[list[Words], list[Words]], np.ndarray], texts: Texts) -> Values:
    return metric(texts.hypotheses, texts.paired_references).tolist()


def _chrf(texts: Texts) -> Values:
    metric, (_, hypotheses, references) = CHRF(), texts.strings()
    return [
        metric.sentence_score(mask_hypothesis(ours), [mask_reference(gold)]).score / 100
        for ours, gold in zip(hypotheses, references, strict=True)
    ]


def _coverage(texts: Texts) -> Values:
    from fairseq_coherence.metrics.ingredients import ingredient_coverage

    ingredients = [ingredients_of(" ".join(words)) for words in texts.sources]
    return [
        ingredient_coverage(ingredients[row], words)
        for row, words in zip(texts.inputs, texts.hypotheses, strict=True)
    ]


def _user_reward(name: str, texts: Texts) -> Values:
    returned = _plain(REGISTERED[name](*texts.strings()))
    if not isinstance(returned, list) or len(returned) != len(texts.hypotheses):
        got = f"{len(returned)} values" if isinstance(returned, list) else repr(returned)
        raise UserError(f"reward {name} returned {got} for {len(texts.hypotheses)} hypotheses")
    values = list(map(_plain, returned))
    for value, sentences, words in zip(values, texts.sentences, texts.hypotheses, strict=True):
        text = repr(" ".join(words)[:80])
        if isinstance(value, list) and len(value) != len(sentences):
            raise UserError(
                f"reward {name} returned {len(value)} values for the {len(sentences)} sentences of {text}"
            )
        for number in value if isinstance(value, list) else [value]:
            if isinstance(number, int) and abs(number) > sys.float_info.max:
                raise UserError(f"reward {name} returned an integer too large for float32, for {text}")
            if not isinstance(number, int | float) or not math.isfinite(number):
                shown = "NaN" if number != number else repr(number)
                raise UserError(f"reward {name} returned {shown}, which is no finite number, for {text}")
    return cast(Values, values)


def _plain(value: object) -> object:
    """Arrays, tensors, tuples and generators become lists, and their scalars Python's."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        return [item.tolist() if hasattr(item, "tolist") else item for item in value]
    return value
