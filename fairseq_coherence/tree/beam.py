"""Beam search over trees.

Hypotheses compete when they hold the same number of words, however many slots they have closed. Compared
action by action, a cheap `<end>` would beat any word, and the beam would fill with stumps.
"""

import heapq
import math
from collections.abc import Generator

from fairseq_coherence.tree.constraints import OutputVocabulary, Rules
from fairseq_coherence.tree.scoring import Hypothesis, Search
from fairseq_coherence.tree.structure import END

MAX_WIDENING = 16  # of the beam, for an n-best list that comes out short

# The score, a tie-breaker, the parent, then the arguments of its `take`.
_Candidate = tuple[float, int, Hypothesis, int, int, float]


def normalised_score(hypothesis: Hypothesis, length_penalty: float) -> float:
    """As in fairseq, the length counts the words and one end."""
    return hypothesis.score / (hypothesis.tree.word_count + 1) ** length_penalty


class _Banks:
    """The best candidates for the next beam, kept apart by how many words they owe (Post and Vilar 2018).

    Otherwise the hypotheses that put off a template's words would push out those that paid for them.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        self.heaps: dict[int, list[_Candidate]] = {}
        self.offered = 0

    def offer(self, owed: int, parent: Hypothesis, word: int, position: int, log_prob: float) -> None:
        self.offered += 1
        heap = self.heaps.setdefault(owed, [])
        push = heapq.heappush if len(heap) < self.width else heapq.heappushpop
        push(heap, (parent.score + log_prob, -self.offered, parent, word, position, log_prob))

    def bar(self, owed: int) -> float:
        """A candidate that owes this much or more cannot be selected with a lower score."""
        bar = -math.inf
        for debt, heap in self.heaps.items():
            if debt <= owed and len(heap) == self.width:
                bar = max(bar, heap[0][0])
        return bar

    def select(self) -> list[Hypothesis]:
        """The banks take turns, the least owing first. They skip what a bank that owes less has beaten."""
        ranked = []
        for owed, heap in self.heaps.items():
            bar = self.bar(owed)
            ranked += [(turn, owed, c) for turn, c in enumerate(sorted(heap, reverse=True)) if not c[0] < bar]
        return [c[2].take(*c[3:]) for _, _, c in sorted(ranked)[: self.width]]


class BeamSearch:
    def __init__(
        self, rules: Rules, vocabulary: OutputVocabulary, width: int, nbest: int, length_penalty: float
    ) -> None:
        self.rules, self.vocabulary = rules, vocabulary
        self.width, self.nbest, self.length_penalty = width, nbest, length_penalty
        self.finished: dict[tuple[int, ...], Hypothesis] = {}  # the best tree of each sentence
        self.debts_vary = rules.free and bool(rules.required)

    def run(self) -> Search:
        """The best sentences, each once, best first. A beam that never fills is an exhaustive search."""
        widest = self.width * MAX_WIDENING
        while True:
            beam, was_full = [Hypothesis(self.rules.start())], False
            while beam and not (was_full and self._settled(beam)):
                beam = yield from self._next_beam(beam)
                was_full |= len(beam) == self.width
            if len(self.finished) >= self.nbest or not was_full or self.width >= widest:
                return self._best()
            self.width *= 2  # the beam's trees read as too few sentences

    def _next_beam(self, hypotheses: list[Hypothesis]) -> Generator[list[Hypothesis], None, list[Hypothesis]]:
        """Try every promising way to close some slots and then place one word."""
        banks = _Banks(self.width)
        while hypotheses:
            scored = [hypothesis for hypothesis in hypotheses if hypothesis.ahead]
            if not scored:
                yield hypotheses
                continue
            following = [hypothesis for hypothesis in hypotheses if not hypothesis.ahead]
            closable = [hypothesis for hypothesis in scored if self._offer_words(hypothesis, banks)]
            for hypothesis in closable:
                if hypothesis.tree.open_count == 1:
                    self._finish(hypothesis.take(END, 0, hypothesis.ahead[0].close))
                elif not hypothesis.score + hypothesis.ahead[0].close < self._bar(hypothesis, banks):
                    following.append(hypothesis.take(END, 0, hypothesis.ahead[0].close))
            for hypothesis in following:
                hypothesis.floors = (self._bar(hypothesis, banks) - hypothesis.score,)
            hypotheses = following
        return banks.select()

    def _bar(self, hypothesis: Hypothesis, banks: _Banks) -> float:
        """Scores only fall, so under this one a hypothesis has no child in the next beam."""
        return banks.bar(max(self.rules.owed(hypothesis.tree) - 1, 0) if self.debts_vary else 0)

    def _offer_words(self, hypothesis: Hypothesis, banks: _Banks) -> bool:
        """Offer the next slot's words. Returns whether the slot may close instead."""
        tree, scores = hypothesis.tree, hypothesis.ahead[0]
        options = self.rules.options(tree)
        if scores.words:
            floor = self._bar(hypothesis, banks) - hypothesis.score - scores.go_on
            for word, log_prob in scores.words.items():
                for position in () if log_prob < floor else self.vocabulary.positions(word, options):
                    owed = self.rules.owed(tree.place(word, position)) if self.debts_vary else 0
                    banks.offer(owed, hypothesis, word, position, scores.go_on + log_prob)
        return options.close

    def _finish(self, hypothesis: Hypothesis) -> None:
        sentence = tuple(hypothesis.tree.read())
        if sentence not in self.finished or hypothesis.score > self.finished[sentence].score:
            self.finished[sentence] = hypothesis

    def _settled(self, beam: list[Hypothesis]) -> bool:
        """Whether no hypothesis would be listed, even if it could end for free."""
        if len(self.finished) < self.nbest:
            return False
        return max(map(self._normalised, beam)) < self._normalised(self._best()[-1])

    def _best(self) -> list[Hypothesis]:
        return sorted(self.finished.values(), key=self._normalised, reverse=True)[: self.nbest]

    def _normalised(self, hypothesis: Hypothesis) -> float:
        return normalised_score(hypothesis, self.length_penalty)
