"""Draw what the ready teacher must tell apart: a true next sentence, and wrong ones of each kind."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from fairseq_coherence.teachers.negatives.sentences import GARBLINGS
from fairseq_coherence.teachers.ready.network import Verdict
from fairseq_coherence.teachers.repeats import wording
from fairseq_coherence.text.markup import as_read

WRONG_CANDIDATES = 2
ASKED_ABOUT_OPENING = 0.6  # of the texts that have no source
SHORT_CONTEXT = 0.2  # the share of questions with one sentence of context, as in sorting
TEXTS_COMPARED = 20  # the most similar of these supplies the foreign sentences
FREQUENCIES = {
    Verdict.EARLIER: 26,
    Verdict.LATER: 20,
    Verdict.FOREIGN: 18,
    Verdict.REPEATED: 7,
    Verdict.GARBLED: 29,
}


class Passage(NamedTuple):
    """`generated` is a generator's text. Its first sentence that differs from the true one is wrong."""

    source: list[str]
    sentences: list[str]
    generated: Sequence[str] = ()


class Continuation(NamedTuple):
    prefix: list[str]
    candidate: str
    verdict: Verdict


class Question(NamedTuple):
    true: Continuation
    wrong: list[Continuation]
    ends: bool  # whether the text ends after the true sentence


def ask(passage: Passage, corpus: Sequence[Passage], draw: random.Random) -> list[Question]:
    """A question about one step of the passage, and sometimes another about its opening."""
    sentences = [*passage.source, *passage.sentences]
    other = _similar_text(passage, corpus, draw)
    questions = []
    if not passage.source and (len(sentences) < 2 or draw.random() < ASKED_ABOUT_OPENING):
        questions.append(_about_opening(sentences, other, draw))
    if len(sentences) > 1:
        questions.append(_about_step(passage, sentences, other, draw))
    return questions


def _about_opening(sentences: list[str], other: list[str], draw: random.Random) -> Question:
    if len(sentences) > 1 and draw.random() < 0.8:
        wrong = Continuation([], draw.choice(sentences[1:]), Verdict.LATER)
    else:
        wrong = Continuation([], _garbled(sentences[0], other, draw), Verdict.GARBLED)
    return _question(Continuation([], sentences[0], Verdict.NEXT), [wrong], ends=len(sentences) == 1)


def _about_step(passage: Passage, sentences: list[str], other: list[str], draw: random.Random) -> Question:
    place = draw.randrange(max(1, len(passage.source)), len(sentences))
    written = None
    for offset, (true, generated) in enumerate(zip(passage.sentences, passage.generated, strict=False)):
        if generated != true:
            place, written = len(passage.source) + offset, generated
            break
    start = max(0, place - 1) if draw.random() < SHORT_CONTEXT else 0
    prefix = sentences[start:place]

    wrong = [] if written is None else [Continuation(prefix, written, Verdict.GENERATED)]
    possible = dict(FREQUENCIES) if prefix else {Verdict.GARBLED: 1}
    if place == len(sentences) - 1:
        possible.pop(Verdict.LATER, None)
    while possible and len(wrong) < WRONG_CANDIDATES:
        (verdict,) = draw.choices(list(possible), list(possible.values()))
        del possible[verdict]
        wrong.append(_wrong_step(verdict, prefix, sentences[place:], other, draw))
    return _question(
        Continuation(prefix, sentences[place], Verdict.NEXT), wrong, ends=place == len(sentences) - 1
    )


def _wrong_step(
    verdict: Verdict, prefix: list[str], rest: list[str], other: list[str], draw: random.Random
) -> Continuation:
    """`rest` is the true sentence and all that follows it."""
    if verdict == Verdict.EARLIER:
        if draw.random() < 0.6:
            return Continuation([*prefix[:-1], rest[0]], prefix[-1], verdict)
        return Continuation([draw.choice(rest)], draw.choice(prefix), verdict)
    if verdict == Verdict.LATER:
        return Continuation(prefix, draw.choice(rest[2:] or rest[1:]), verdict)
    if verdict == Verdict.FOREIGN:
        return Continuation(prefix, draw.choice(other), verdict)
    if verdict == Verdict.REPEATED:
        return Continuation(prefix, _reworded(prefix[-1], rest[0], draw), verdict)
    return Continuation(prefix, _garbled(rest[0], other, draw), verdict)


def _question(true: Continuation, wrong: list[Continuation], ends: bool) -> Question:
    """A way of spoiling may happen to change nothing."""
    return Question(true, [step for step in wrong if step.candidate not in (true.candidate, "")], ends)


def _garbled(sentence: str, other: list[str], draw: random.Random) -> str:
    (garble,) = draw.choices(list(GARBLINGS), list(GARBLINGS.values()))
    words = garble(sentence.split(), " ".join(other).split(), draw)
    return as_read(" ".join(words))


def _reworded(earlier: str, true: str, draw: random.Random) -> str:
    """Most of an earlier sentence, with the opening or the ending of the true one."""
    words, true_words = earlier.split(), true.split()
    kept = (2 * len(words) + 2) // 3
    borrowed = draw.randint(1, 4)
    if draw.random() < 0.5:
        return " ".join(true_words[:borrowed] + words[-kept:])
    return " ".join(words[:kept] + true_words[-borrowed:])


def _similar_text(passage: Passage, corpus: Sequence[Passage], draw: random.Random) -> list[str]:
    """A text of another genre would be too easy to tell apart."""
    ours = _words_of(passage)

    def likeness(other: Passage) -> float:
        theirs = _words_of(other)
        return len(ours & theirs) / (len(ours | theirs) + 1) if other.sentences != passage.sentences else -1

    return max(draw.choices(corpus, k=TEXTS_COMPARED), key=likeness).sentences


def _words_of(passage: Passage) -> set[str]:
    return {word for sentence in passage.sentences for word in wording(sentence).words}
