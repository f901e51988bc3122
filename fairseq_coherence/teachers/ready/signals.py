"""Gather what the four networks see of a sentence after its context, as named numbers."""

import math
import re
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from torch import nn

from fairseq_coherence.teachers.ready.batching import Memory
from fairseq_coherence.teachers.ready.fluency import Fluency, Likelihood
from fairseq_coherence.teachers.ready.meaning import Meaning, MeaningNetwork, Role
from fairseq_coherence.teachers.ready.network import PairNetwork, Verdict
from fairseq_coherence.teachers.ready.reading import PairReader, as_written
from fairseq_coherence.teachers.ready.relations import Relation, RelationNetwork
from fairseq_coherence.teachers.repeats import wording

PARTNERS = 4  # a sentence is compared with so many earlier ones: those most like it, however far back
LEAST_LIKENESS = 0.05  # of a partner
CONTINUED_SENTENCES = 2  # the last of a source that asks nothing are partners too
LOOPING = 1 / 2, 2 / 3  # a statement starts to loop when its word pairs come twice each, and surely at three
BELONGING = 0.15, 0.3  # the likeness to the prose before it at which numbers may belong there, and do
NO_RELATION = -8.0  # the log-odds where there is no partner

_SUMMING_UP = re.compile(r"overall|in (?:conclusion|summary|short)|to (?:sum|conclude)|all in all", re.I)
_VERSE = re.compile(
    r"\b(?:poe[mt]|song|lyric|verse|rhyme|ballad|sonnet|haiku|limerick|lullab|hymn|shant)", re.I
)

Signals = dict[str, float]


class Step(NamedTuple):
    """A sentence in its place. All are as `as_read` gives them."""

    source: Sequence[str]
    prefix: Sequence[str]
    sentence: str


class Evidence(NamedTuple):
    """All that is known of one step.

    Attributes:
        partners: by kind of finding, the place in the prefix that it would name. The source's are negative.
        end: the logit that the text ends after the sentence
    """

    signals: Signals
    partners: dict[str, int]
    end: float


class Observer(nn.Module):
    def __init__(
        self,
        order: PairNetwork,
        reader: PairReader,
        fluency: Fluency,
        meaning: MeaningNetwork,
        relations: RelationNetwork,
    ) -> None:
        super().__init__()
        self.order = order
        self.reader = reader
        self.fluency = fluency
        self.meaning = meaning
        self.relations = relations
        self.verdicts = Memory(order.logits)

    def forward(self, steps: Sequence[Step]) -> list[Evidence]:
        """With one wait for each network."""
        sentences = list(
            {each: None for step in steps for each in (*step.source, *step.prefix, step.sentence)}
        )
        meanings = dict(zip(sentences, self.meaning(sentences), strict=True))
        contexts = [[*step.source, *step.prefix] for step in steps]
        likelihoods = self.fluency(contexts, [step.sentence for step in steps])

        pieces = [
            self.reader.pairs(context, step.sentence) for context, step in zip(contexts, steps, strict=True)
        ]
        verdicts = iter(self.verdicts([pair for pairs in pieces for pair in pairs]))

        partners = [_partners(step, meanings) for step in steps]
        compared = [
            (context[len(step.source) + place], step.sentence)
            for step, context, likenesses in zip(steps, contexts, partners, strict=True)
            for place in likenesses
        ]
        relations = iter(self.relations(compared))

        evidence = []
        for step, likelihood, pairs, likenesses in zip(steps, likelihoods, pieces, partners, strict=True):
            logits = np.stack(list(islice(verdicts, len(pairs))))  # (pieces, verdicts + 1)
            of_relations, named = _of_relations(step, likenesses, list(islice(relations, len(likenesses))))
            signals = (
                _of_order(logits)
                | _of_wording(step, likelihood)
                | _of_topic(step, meanings)
                | _of_roles(step, meanings)
                | of_relations
            )
            signals = {name: float(value) for name, value in signals.items()}
            evidence.append(Evidence(signals, named, float(logits[-1, -1])))
        return evidence


def _asks(step: Step, meanings: dict[str, Meaning]) -> float:
    """The probability that the source is a question or a task, and not the text's own start."""
    return max((meanings[sentence].roles[Role.REQUEST] for sentence in step.source), default=0.0)


def _partners(step: Step, meanings: dict[str, Meaning]) -> dict[int, float]:
    """The places of the sentences to compare with, and their likeness. An answer may restate its question."""
    continued = step.source[-CONTINUED_SENTENCES:] if _asks(step, meanings) < 0.25 else []
    vector = meanings[step.sentence].vector
    likeness = {
        place: meanings[sentence].vector @ vector
        for place, sentence in enumerate([*continued, *step.prefix], -len(continued))
    }
    nearest = sorted(likeness, key=likeness.__getitem__, reverse=True)[:PARTNERS]
    return {place: likeness[place] for place in nearest if likeness[place] > LEAST_LIKENESS}


def _of_order(logits: np.ndarray) -> Signals:
    """A long sentence is as bad as its worst piece."""
    odds = (logits - logits[:, [Verdict.NEXT]]).max(0)
    return {
        f"verdict_{verdict.name.lower()}": odds[verdict] for verdict in Verdict if verdict != Verdict.NEXT
    }


def _of_wording(step: Step, likelihood: Likelihood) -> Signals:
    words = re.findall(r"\w+|[^\w\s,.]", step.sentence.casefold())
    own = wording(step.sentence).words
    in_prefix = {word for sentence in step.prefix for word in own & wording(sentence).words}
    in_source = {word for sentence in step.source for word in own & wording(sentence).words}
    said = [wording(sentence) for sentence in step.prefix]
    return {
        "surprise": -likelihood.mean,
        "surprise_of_rarest": -likelihood.rarest,
        "old_tokens": likelihood.old,
        "looping": _looping(words),
        "length": math.log(len(words) + 1),
        "new_words": math.log(len(own - in_prefix) + 1),
        "old_words": len(in_prefix) / max(len(own), 1),
        "words_of_source": len(in_source) / max(len(own), 1),
        "is_copy": wording(step.sentence) in said,
        "copies_so_far": 1 - (len(set(said)) + 1) / (len(said) + 1),
        "sums_up": bool(_SUMMING_UP.match(step.sentence)) and not any(map(_SUMMING_UP.match, step.prefix)),
        "is_first": not step.prefix,
    }


def _looping(tokens: list[str]) -> float:
    """The share of its pairs that came before. A formula or a row may repeat numbers and marks."""
    of_all, of_words = (
        1 - (len(set(pairwise(each))) + 1) / max(len(each), 1)
        for each in (tokens, list(filter(str.isalpha, tokens)))
    )
    return min(of_all, max(of_words, LOOPING[0]))


def _of_topic(step: Step, meanings: dict[str, Meaning]) -> Signals:
    """Likenesses are cosines. Where there is nothing to compare with, they are 0."""
    vector = meanings[step.sentence].vector
    source = np.array([meanings[sentence].vector for sentence in step.source] or [0 * vector])
    # Filler or a lead-in that names the prompt's words must not vouch for the rest.
    *earlier, own = (_as_content(meanings[sentence]) for sentence in (*step.prefix, step.sentence))
    prefix = np.array(earlier or [0 * vector])
    asked, so_far = _direction(source), _direction(prefix)
    return {
        "like_source": max(vector @ asked, (source @ vector).max()),
        "text_like_source": _direction(np.vstack([prefix, own])) @ asked,
        "nearest_to_source": max((prefix @ asked).max(), vector @ asked),
        "like_text": vector @ so_far,
        "like_opening": vector @ _direction(prefix[:2]),
        "like_previous": vector @ prefix[-1],
        "like_nearest": (prefix @ vector).max(),
        "has_source": bool(step.source),
        "source_asks": _asks(step, meanings),
        "source_length": math.log(sum(len(sentence.split()) for sentence in step.source) + 1),
    }


def _as_content(meaning: Meaning) -> np.ndarray:
    """Its vector, all but gone unless it surely says something."""
    return meaning.vector * meaning.roles[[Role.STATEMENT, Role.ENTRY, Role.VERSE]].sum() ** 3


def _direction(vectors: np.ndarray) -> np.ndarray:
    total = vectors.sum(0)
    return total / max(np.linalg.norm(total), 1e-6)


def _is_bare_numbers(sentence: str) -> bool:
    """Mostly digits, and no equation."""
    digits, letters = (sum(map(is_kind, sentence)) for is_kind in (str.isdigit, str.isalpha))
    return digits > letters and "=" not in sentence


def _roles_in_place(step: Step, meanings: dict[str, Meaning]) -> np.ndarray:
    """Where a text continues a source, bare numbers say nothing unless they are announced or on its topic.

    No digit surprises the networks much, so a generator would learn to write strings of them.
    """
    own = meanings[step.sentence]
    if not step.source or not _is_bare_numbers(step.sentence):
        return own.roles
    prose = [each for each in (*step.source, *step.prefix) if not _is_bare_numbers(each)]
    if not prose or prose[-1].endswith(":"):
        return own.roles
    # A question, a heading or a table's header announces them.
    is_unannounced = meanings[prose[-1]].roles[Role.STATEMENT] * (1 - _asks(step, meanings))
    likeness = max(meanings[each].vector @ own.vector for each in prose)
    stray = own.roles[Role.ENTRY] * is_unannounced * np.interp(likeness, BELONGING, (1, 0))
    roles = own.roles.copy()
    roles[Role.ENTRY] -= stray
    roles[Role.FILLER] += stray
    return roles


def _of_roles(step: Step, meanings: dict[str, Meaning]) -> Signals:
    roles = _roles_in_place(step, meanings)
    earlier = np.array([meanings[sentence].roles for sentence in step.prefix] or [0 * roles])
    return {f"role_{role.name.lower()}": roles[role] for role in Role} | {
        "filler_odds": math.log(roles[Role.FILLER] + 1e-4) - math.log(1 - roles[Role.FILLER] + 1e-4),
        # Only a sentence that is itself empty can go on with a run of them.
        "filler_again": roles[Role.FILLER] ** 2 * earlier[-1, Role.FILLER],
        "filler_so_far": roles[Role.FILLER] ** 2 * earlier[:, Role.FILLER].mean(),
        "frame_before": earlier[-1, Role.FRAME],
        "frames_so_far": roles[Role.FRAME] * earlier[-4:, Role.FRAME].sum() / 4,
        "asks_for_verse": _asks(step, meanings) * any(map(_VERSE.search, step.source)),
        "verse_so_far": earlier[:, Role.VERSE].mean(),
        "statements_so_far": math.log(earlier[:, Role.STATEMENT].sum() + 1),
    }


def _of_relations(
    step: Step, likenesses: dict[int, float], odds: list[np.ndarray]
) -> tuple[Signals, dict[str, int]]:
    """For a contradiction and for a repeat, the signals and the place of the likeliest partner."""
    signals: Signals = {}
    named = {}
    for relation in (Relation.CONTRADICTION, Relation.REPEAT):
        kind = relation.name.lower()
        signals |= {kind: NO_RELATION, f"{kind}_likeness": 0.0, f"{kind}_growth": 0.0}
        if odds:
            best = int(np.argmax([each[relation] for each in odds]))
            named[kind] = list(likenesses)[best]
            signals |= {kind: odds[best][relation], f"{kind}_likeness": likenesses[named[kind]]}
            partner = [*step.source, *step.prefix][len(step.source) + named[kind]]
            length, partners_length = (len(as_written(each)) + 1 for each in (step.sentence, partner))
            signals[f"{kind}_growth"] = math.log(length / partners_length)
    return signals, named
