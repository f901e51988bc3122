"""Beam search over trees.

Hypotheses advance one action at a time, and are ranked all along by the length-normalised score that
ranks the finished ones. By their raw scores, a cheap `<end>` would beat any word, and outputs would be short.
"""

from collections.abc import Iterable, Iterator
from operator import itemgetter

from fairseq_coherence.tree.decoding import MAX_WIDENING, UNLIKELY_WORD
from fairseq_coherence.tree.slots.constraints import AllWords, Rules
from fairseq_coherence.tree.slots.hypothesis import PartialTree, Search
from fairseq_coherence.tree.structure import END, UNKNOWN
from fairseq_coherence.tree.vocabulary import Options, OutputVocabulary

_Move = tuple[PartialTree, int, int, float]  # a parent, and the arguments of its `take`


def normalised_score(hypothesis: PartialTree, length_penalty: float) -> float:
    """The score over a power of the length. As in fairseq, the length counts the words and one end."""
    return hypothesis.score / (hypothesis.tree.word_count + 1) ** length_penalty


class BeamSearch:
    def __init__(
        self, rules: Rules, vocabulary: OutputVocabulary, width: int, nbest: int, length_penalty: float
    ) -> None:
        self.rules, self.vocabulary = rules, vocabulary
        self.width, self.nbest, self.length_penalty = width, nbest, length_penalty
        self.finished: dict[tuple[int, ...], PartialTree] = {}  # the best tree of each sentence

    def run(self) -> Search:
        """The best sentences, each once, best first. A beam that never fills is an exhaustive search."""
        widest = self.width * MAX_WIDENING
        while True:
            beam, was_full, trees = [PartialTree(self.rules.start())], False, 0
            while beam and not (was_full and self._settled(beam, trees)):
                options = [self._options(hypothesis) for hypothesis in beam]
                for hypothesis, allowed in zip(beam, options, strict=True):
                    # Only for the next slot: whether the rest of its level may close is not known yet.
                    hypothesis.closing_thresholds = (UNLIKELY_WORD,) if was_full and allowed.close else ()
                if unscored := [hypothesis for hypothesis in beam if not hypothesis.next_scores]:
                    yield unscored
                beam, finished = self._advance(beam, options)
                was_full, trees = was_full or len(beam) == self.width, trees + finished
            if len(self.finished) >= self.nbest or not was_full or self.width >= widest:
                return self._best()
            self.width *= 2  # the beam's trees read as too few sentences

    def _options(self, hypothesis: PartialTree) -> Options:
        """What the rules allow, with only the first of a bag's unknown words.

        The others would tie with it, fill the beam with copies, and leave rounding to choose among them.
        """
        options = self.rules.options(hypothesis.tree)
        if not isinstance(self.rules, AllWords):
            return options
        others = [word for word in options.owed if self.vocabulary.is_unknown(word)][1:]
        return options._replace(owed={word: at for word, at in options.owed.items() if word not in others})

    def _advance(self, beam: list[PartialTree], options: list[Options]) -> tuple[list[PartialTree], int]:
        """The next beam, and how many trees were finished on the way."""
        following, finished, is_unknown = [], 0, self.vocabulary.is_unknown
        moves: Iterable[_Move] = self._ranked(beam, options)
        if self.rules.free and self.rules.required:
            moves = self._interleave_by_words_owed(moves)
        for parent, action, position, log_prob in moves:
            hypothesis = parent.take(action, position, log_prob)
            if hypothesis.tree.open_count:
                following.append(hypothesis)
                if len(following) == self.width:
                    break
                continue
            finished += 1
            # Sentences that differ only in where their unknown words stand are one sentence to the model.
            sentence = tuple(UNKNOWN if is_unknown(word) else word for word in hypothesis.tree.read())
            if sentence not in self.finished or hypothesis.score > self.finished[sentence].score:
                self.finished[sentence] = hypothesis
        return following, finished

    def _ranked(self, beam: list[PartialTree], options: list[Options]) -> Iterator[_Move]:
        """The allowed moves, best first. Few are ever looked at, so the rules are asked late."""
        ranked = []
        for index, hypothesis in enumerate(beam):
            score, words = hypothesis.score, hypothesis.tree.word_count
            close, go_on, shortlist, _ = hypothesis.next_scores[0]
            if options[index].close:
                ranked.append(((score + close) / (words + 1) ** self.length_penalty, index, END))
            if shortlist:
                score, length = score + go_on, (words + 2) ** self.length_penalty
                ranked += [((score + log_prob) / length, index, word) for word, log_prob in shortlist.items()]
        ranked.sort(key=itemgetter(0), reverse=True)
        for _, index, action in ranked:
            parent, scores = beam[index], beam[index].next_scores[0]
            if action == END:
                yield parent, END, 0, scores.close
                continue
            for position in self.vocabulary.positions(action, options[index]):
                yield parent, action, position, scores.word(action)

    def _interleave_by_words_owed(self, moves: Iterable[_Move]) -> list[_Move]:
        """Take turns among the numbers of words still owed, fewest first (Post and Vilar 2018).

        Otherwise the hypotheses that put off a template's words would push out those that placed them.
        """
        turns: dict[int, int] = {}
        keyed = []
        for move in moves:
            parent, action, position, _ = move
            owed = self.rules.owed(parent.tree if action == END else parent.tree.place(action, position))
            turns[owed] = turns.get(owed, 0) + 1
            keyed.append(((turns[owed], owed), move))
        return [move for _, move in sorted(keyed, key=itemgetter(0))]

    def _settled(self, beam: list[PartialTree], trees: int) -> bool:
        """Whether a beam's worth of trees is finished, or no other could still enter the n-best list."""
        if len(self.finished) < self.nbest:
            return False
        return trees >= self.width or max(map(self._normalised, beam)) < self._normalised(self._best()[-1])

    def _best(self) -> list[PartialTree]:
        return sorted(self.finished.values(), key=self._normalised, reverse=True)[: self.nbest]

    def _normalised(self, hypothesis: PartialTree) -> float:
        return normalised_score(hypothesis, self.length_penalty)
