"""What a reward gives to each of several sentences that could follow one prefix."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor

from fairseq_coherence.rewards.formula import Formula
from fairseq_coherence.rewards.texts import Texts
from fairseq_coherence.teachers.next_step import NextStepTeacher
from fairseq_coherence.teachers.scores import LOWEST
from fairseq_coherence.text.sentences import has_words
from fairseq_coherence.text.subwords import PlainText

Sentences = Sequence[Sequence[PlainText]]  # a list for each prefix


class SiblingScores(NamedTuple):
    """Only a next-step teacher gives the last two.

    Attributes:
        scores: (prefixes, candidates), the weighted sum of the terms
        end_logits: (prefixes,), that the text ends there
        repeats: (prefixes,), the share of the candidates that only repeat the prefix
    """

    scores: Tensor
    end_logits: Tensor | None
    repeats: Tensor


def judge_next_sentences(
    formula: Formula,
    sources: Sequence[str],
    prefixes: Sentences,
    candidates: Sentences,
    texts_of: Callable[[list[list[PlainText]], list[int]], Texts],
) -> SiblingScores:
    """Judge equally many `candidates` after each prefix.

    Args:
        formula: of terms that give each sentence a value
        texts_of: makes what a term reads, from texts as sentences and the number of each one's prefix
    """
    scores = torch.zeros(len(candidates), len(candidates[0]))
    end_logits, repeats = None, torch.zeros(len(candidates))
    if "next_step" in formula.weights:
        teacher = formula.teachers["next_step"]
        fits, end_logits, repeats = _ask_teacher(
            cast(NextStepTeacher, teacher), sources, prefixes, candidates
        )
        scores += formula.weights["next_step"] * fits
    others = formula.only([name for name in formula.weights if name != "next_step"])
    if others.weights:
        pairs = [(number, candidate) for number, row in enumerate(candidates) for candidate in row]
        written = [[*prefixes[number], candidate] for number, candidate in pairs]
        by_sentence = others(texts_of(written, [number for number, _ in pairs])).by_sentence
        scores += torch.tensor([values[-1] if values else 0.0 for values in by_sentence]).view_as(scores)
    return SiblingScores(scores, end_logits, repeats)


def _ask_teacher(
    teacher: NextStepTeacher, sources: Sequence[str], prefixes: Sentences, candidates: Sentences
) -> tuple[Tensor, Tensor, Tensor]:
    """Each candidate's score without the term for going on, each end's logit, and the shares of repeats."""
    asked: list[tuple[str, tuple[str, ...], str | None]] = []
    for source, prefix, row in zip(sources, prefixes, candidates, strict=True):
        before = tuple(sentence.text for sentence in prefix)
        asked += [(source, before, sentence.text) for sentence in row]
        asked.append((source, before, None))
    # Siblings are often the same sentence. One with no words gets the lowest score.
    distinct = [row for row in dict.fromkeys(asked) if row[2] is None or has_words(row[2])]
    answers = dict(zip(distinct, teacher.next_log_probs(*zip(*distinct, strict=True)), strict=True))
    log_probs = torch.tensor([answers.get(row, LOWEST) for row in asked]).view(len(prefixes), -1)
    steps, end = log_probs[:, :-1], log_probs[:, -1].clamp(max=-1e-6)
    going_on = torch.log(-torch.expm1(end))
    is_repeat = steps <= LOWEST  # as the teacher's rule for repeats has it
    fits = (steps - going_on.unsqueeze(1)).clamp(min=LOWEST).masked_fill(is_repeat, LOWEST)
    return fits, end - going_on, is_repeat.float().mean(1)
