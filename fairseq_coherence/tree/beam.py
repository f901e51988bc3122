"""Beam search over trees.

Hypotheses compete when they hold the same number of words, however many slots they have closed. Compared
action by action, a cheap `<end>` would beat any word, and the beam would fill with stumps.
"""

import heapq
import math
from collections.abc import Generator
from operator import attrgetter
from typing import NamedTuple

from fairseq_coherence.tree.constraints import OutputVocabulary, Rules
from fairseq_coherence.tree.scoring import Hypothesis, Search
from fairseq_coherence.tree.structure import END

MAX_WIDENING = 16  # of the beam, for an n-best list that comes out short


class _Candidate(NamedTuple):
    score: float
    owed: int
    parent: Hypothesis
    word: int
    position: int
    log_prob: float


def normalised_score(hypothesis: Hypothesis, length_penalty: float) -> float:
    """As in fairseq, the length counts the words and one end."""
    return hypothesis.score / (hypothesis.tree.word_count + 1) ** length_penalty


class BeamSearch:
    def __init__(
        self, rules: Rules, vocabulary: OutputVocabulary, width: int, nbest: int, length_penalty: float
    ) -> None:
        self.rules, self.vocabulary = rules, vocabulary
        self.width, self.nbest, self.length_penalty = width, nbest, length_penalty
        self.finished: dict[tuple[int, ...], Hypothesis] = {}  # the best tree of each sentence
        self.trees_finished = 0

    def run(self) -> Search:
        """The best sentences, each once, best first."""
        widest = self.width * MAX_WIDENING
        while True:
            beam, was_full = [Hypothesis(self.rules.start())], False
            while beam and not self._settled(beam):
                candidates = yield from self._next_words(beam)
                was_full |= len(candidates) >= self.width
                beam = [c.parent.take(c.word, c.position, c.log_prob) for c in self._select(candidates)]
            if len(self.finished) >= self.nbest or not was_full or self.width >= widest:
                return self._best()
            self.width *= 2  # the beam's trees read as too few sentences

    def _next_words(
        self, hypotheses: list[Hypothesis]
    ) -> Generator[list[Hypothesis], None, list[_Candidate]]:
        """Every promising way to close some slots and then place one word."""
        candidates: list[_Candidate] = []
        while hypotheses:
            if not any(hypothesis.ahead for hypothesis in hypotheses):
                yield hypotheses
            following = []
            for hypothesis in hypotheses:
                if not hypothesis.ahead:
                    following.append(hypothesis)
                elif closed := self._expand(hypothesis, candidates):
                    following.append(closed)
            hypotheses = self._promising(following, candidates)
        return candidates

    def _expand(self, hypothesis: Hypothesis, candidates: list[_Candidate]) -> Hypothesis | None:
        """Add the next slot's words to `candidates`. Returns the tree with the slot closed, if it goes on."""
        tree, scores = hypothesis.tree, hypothesis.ahead[0]
        options, owed = self.rules.options(tree), self.rules.owed(tree)
        varies = self.rules.free and self.rules.required
        for word, log_prob in (scores.words or {}).items():
            log_prob += scores.go_on
            for position in self.vocabulary.positions(word, options):
                left = self.rules.owed(tree.place(word, position)) if varies else max(owed - 1, 0)
                candidates.append(
                    _Candidate(hypothesis.score + log_prob, left, hypothesis, word, position, log_prob)
                )
        if not options.close:
            return None
        closed = hypothesis.take(END, 0, scores.close)
        if closed.tree.open_count:
            return closed
        self.trees_finished += 1
        sentence = tuple(closed.tree.read())
        if sentence not in self.finished or closed.score > self.finished[sentence].score:
            self.finished[sentence] = closed
        return None

    def _promising(self, hypotheses: list[Hypothesis], candidates: list[_Candidate]) -> list[Hypothesis]:
        """Scores only fall, so drop what a full beam of candidates that owe no more has beaten already."""
        promising = []
        bars: dict[int, float] = {}
        for hypothesis in hypotheses:
            owed = max(self.rules.owed(hypothesis.tree) - 1, 0)
            if owed not in bars:
                scores = sorted([c.score for c in candidates if c.owed <= owed])
                bars[owed] = scores[-self.width] if len(scores) >= self.width else -math.inf
            if not hypothesis.score < bars[owed]:
                hypothesis.floors = (bars[owed] - hypothesis.score,)
                promising.append(hypothesis)
        return promising

    def _select(self, candidates: list[_Candidate]) -> list[_Candidate]:
        """Take turns among the numbers of words owed, fewest first (Post and Vilar 2018).

        Otherwise the hypotheses that put off a template's words would push out those that paid for them.
        """
        candidates.sort(key=attrgetter("score"), reverse=True)
        if not (self.rules.free and self.rules.required):
            return candidates[: self.width]
        turns: dict[int, int] = {}
        ranked = []
        for candidate in candidates:
            turns[candidate.owed] = turns.get(candidate.owed, 0) + 1
            ranked.append(((turns[candidate.owed], candidate.owed), candidate))
        return [candidate for _, candidate in heapq.nsmallest(self.width, ranked, key=lambda pair: pair[0])]

    def _settled(self, beam: list[Hypothesis]) -> bool:
        """Whether a beam's worth of trees is done, and no other would be listed even if it ended free."""
        if self.trees_finished < self.width or len(self.finished) < self.nbest:
            return False
        return max(map(self._normalised, beam)) < self._normalised(self._best()[-1])

    def _best(self) -> list[Hypothesis]:
        return sorted(self.finished.values(), key=self._normalised, reverse=True)[: self.nbest]

    def _normalised(self, hypothesis: Hypothesis) -> float:
        return normalised_score(hypothesis, self.length_penalty)
