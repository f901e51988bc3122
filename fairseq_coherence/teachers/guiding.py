"""Guided decoding: a generator writes candidates for each next sentence, and a teacher helps to choose.

A decoder's cache cannot be rewound, so all rows advance one token a step. As soon as a candidate ends, the
next sentence's candidates start from it. They are dropped if it loses, to an earlier or a longer rival.
The result is that of choosing one sentence at a time.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple, Protocol

# A call to the teacher costs more than one more step of the candidates that it will reject.
STEPS_BETWEEN_JUDGING = 2


class Judge(Protocol):
    def __call__(
        self, sources: list[str | None], prefixes: list[list[str]], candidates: list[str | None]
    ) -> list[float]:
        """The log-probability that each candidate follows its prefix of sentences. None is the end."""


class Text(NamedTuple):
    tokens: list[int]
    log_probs: list[float]  # the generator's, one for each token


class Proposal(NamedTuple):
    """The next token of one row."""

    token: int
    log_prob: float
    end_log_prob: float  # of ending the text instead; minus infinity where it may not end


@dataclass
class Guide:
    """A candidate's score is the teacher's log-probability plus `weight` times the generator's mean one.

    Attributes:
        judge: None for the generator to choose alone
        end_bias: added to the score of ending the text
        margin: by which a candidate must beat the first one, the generator's own choice
        plain_text: turns a sentence's tokens into what the judge reads
    """

    judge: Judge | None
    candidates: int
    weight: float
    end_bias: float
    margin: float
    end: int
    sentence_ends: Collection[int]
    plain_text: Callable[[list[int]], str]


@dataclass(eq=False)
class _Choice:
    """The choice of one sentence of one text."""

    source: str | None
    sentences: list[str]  # those before it
    start: int  # the position of its first token
    best_score: float = -math.inf
    best: "_Choice | Text | None" = None  # what follows from the best candidate so far
    followers: list["_Choice"] = field(default_factory=list)  # one for each candidate that has ended
    dropped: bool = False

    def could_take(self, score: float) -> bool:
        return not self.dropped and (self.best is None or score > self.best_score)

    def consider(self, score: float, outcome: "_Choice | Text") -> None:
        """Keep the better of this outcome and the best so far, and drop all that follows from the other."""
        beaten: _Choice | Text | None = outcome
        if self.could_take(score):
            beaten, self.best, self.best_score = self.best, outcome, score
        losers = [beaten] if isinstance(beaten, _Choice) else []
        while losers:
            loser = losers.pop()
            loser.dropped = True
            losers += loser.followers


@dataclass
class Row:
    """A candidate that is being written."""

    input: int
    rank: int  # among the candidates of its choice
    choice: _Choice
    text: Text = field(default_factory=lambda: Text([], []))

    @property
    def opens_sentence(self) -> bool:
        return len(self.text.tokens) == self.choice.start


class _Finished(NamedTuple):
    number: int  # of its row
    row: Row
    text: Text
    sentence: str | None


class _Unjudged(NamedTuple):
    choice: _Choice
    sentence: str | None
    generators_score: float
    outcome: _Choice | Text


class GuidedSearch:
    """Call `advance` with a proposal for each of `rows`, until there are none."""

    def __init__(self, guide: Guide, sources: Sequence[str | None]) -> None:
        self.guide = guide
        self.roots = [_Choice(source, [], 0) for source in sources]
        self.rows = [
            Row(number, rank, root)
            for number, root in enumerate(self.roots)
            for rank in range(guide.candidates)
        ]
        self._unjudged: list[_Unjudged] = []
        self._steps = 0

    def advance(self, proposals: Sequence[Proposal]) -> list[int]:
        """Extend every row by its proposal. Returns the old row that each new row continues."""
        going, finished = self._extend(proposals)
        for candidate, score in self._contenders(finished):
            choice, (tokens, log_probs) = candidate.row.choice, candidate.text
            outcome: _Choice | Text = candidate.text
            if tokens[-1] != self.guide.end:
                outcome = _Choice(choice.source, [*choice.sentences, candidate.sentence or ""], len(tokens))
                choice.followers.append(outcome)
                going += [
                    (candidate.number, Row(candidate.row.input, rank, outcome, Text(tokens[:], log_probs[:])))
                    for rank in range(self.guide.candidates)
                ]
            self._unjudged.append(_Unjudged(choice, candidate.sentence, score, outcome))
        self._steps += 1
        if not (self.guide.judge and going) or self._steps % STEPS_BETWEEN_JUDGING == 0:
            self._judge()
        going = [(number, row) for number, row in going if not row.choice.dropped]
        self.rows = [row for _, row in going]
        return [number for number, _ in going]

    def texts(self) -> list[Text]:
        """The chosen text of each input, with its end symbol."""
        return [_chosen_text(root) for root in self.roots]

    def _extend(self, proposals: Sequence[Proposal]) -> tuple[list[tuple[int, Row]], list[_Finished]]:
        guide, going, finished = self.guide, [], []
        for number, (row, proposal) in enumerate(zip(self.rows, proposals, strict=True)):
            tokens, log_probs = row.text
            if row.opens_sentence:
                # Ending the text needs no row, so it is a candidate for every sentence.
                if row.rank == 0 and (proposal.end_log_prob > -math.inf or proposal.token == guide.end):
                    ended = Text([*tokens, guide.end], [*log_probs, proposal.end_log_prob])
                    finished.append(_Finished(number, row, ended, None))
                if proposal.token == guide.end:
                    continue
            tokens.append(proposal.token)
            log_probs.append(proposal.log_prob)
            if proposal.token == guide.end or proposal.token in guide.sentence_ends:
                sentence = guide.plain_text([t for t in tokens[row.choice.start :] if t != guide.end])
                finished.append(_Finished(number, row, row.text, sentence))
            else:
                going.append((number, row))
        return going, finished

    def _contenders(self, finished: list[_Finished]) -> list[tuple[_Finished, float]]:
        """With the generator's scores. The teacher can only lower these, so some have lost already.

        Of several that wrote the same sentence, the first stands for all: no other has a lower margin.
        """
        distinct: dict[tuple[object, ...], tuple[_Finished, float]] = {}
        for candidate in finished:
            choice, score = candidate.row.choice, self._generators_score(candidate)
            if choice.could_take(score):
                distinct.setdefault((choice, *candidate.text.tokens[choice.start :]), (candidate, score))
        return list(distinct.values())

    def _judge(self) -> None:
        waiting, self._unjudged = self._unjudged, []
        asked = list(dict.fromkeys((candidate.choice, candidate.sentence) for candidate in waiting))
        teachers_score = {}
        if self.guide.judge and asked:
            judged = self.guide.judge(
                [choice.source for choice, _ in asked],
                [choice.sentences for choice, _ in asked],
                [sentence for _, sentence in asked],
            )
            teachers_score = dict(zip(asked, judged, strict=True))
        for choice, sentence, score, outcome in waiting:
            choice.consider(score + teachers_score.get((choice, sentence), 0.0), outcome)

    def _generators_score(self, candidate: _Finished) -> float:
        guide, (tokens, log_probs) = self.guide, candidate.text
        fluency = guide.weight * fmean(log_probs[candidate.row.choice.start :]) if guide.weight else 0.0
        return fluency + guide.end_bias * (tokens[-1] == guide.end) - guide.margin * (candidate.row.rank > 0)


def _chosen_text(choice: _Choice) -> Text:
    best = choice.best
    while isinstance(best, _Choice):
        best = best.best
    assert best is not None, "the search has rows left"
    return best
