"""Greedy decoding and sampling: one tree, one decision at a time.

With an end head, a slot first decides whether to close, and then which word to take. Without one, `<end>`
competes with the words. A slot that would close but may not takes a word that it owes, if it has one:
otherwise a policy that knows nothing of the template would write on until the length limit.
"""

import math

import numpy as np

from fairseq_coherence.tree.search.constraints import Options, OutputVocabulary, Rules
from fairseq_coherence.tree.search.scoring import Hypothesis, Scores, Search
from fairseq_coherence.tree.structure import END, UNKNOWN


class Greedy:
    """Takes the likeliest action."""

    def __init__(self, vocabulary: OutputVocabulary) -> None:
        self.vocabulary = vocabulary

    def closing_point(self) -> float:
        """The slot closes if the end head's probability reaches this."""
        return 0.5

    def action(self, scores: Scores, options: Options, with_end: bool) -> int:
        words = scores.words
        if not isinstance(words, dict):
            return self._action_from_row(scores, options, with_end)
        best = max(
            (word for word in words if self.vocabulary.positions(word, options)), key=words.__getitem__
        )
        return END if with_end and scores.close >= words[best] else best

    def _action_from_row(self, scores: Scores, options: Options, with_end: bool) -> int:
        row = scores.words
        if not options.gaps:  # a few words: no need to look at the whole row
            actions = [END] * with_end + list(options.owed)
            few = [scores.close if a == END else row[a if a < len(row) else UNKNOWN] for a in actions]
            return actions[self.pick(np.array(few))]
        typed = [word for word in options.owed if word >= len(row)]
        values = np.concatenate([row, row[[UNKNOWN] * len(typed)]])
        if self.vocabulary.glued is not None and not options.glued_gaps:
            values[: len(row)][self.vocabulary.glued] = -np.inf
            known = [word for word in options.owed if word < len(row)]
            values[known] = row[known]
        values[END] = scores.close if with_end else -np.inf
        first = END if with_end else UNKNOWN
        index = first + self.pick(values[first:])
        return index if index < len(row) else typed[index - len(row)]

    def pick(self, log_probs: np.ndarray) -> int:
        return int(log_probs.argmax())

    def position(self, positions: list[int]) -> int:
        return positions[0]


class Sampler(Greedy):
    """Draws each decision. `top_k` and `top_p` cut both the end head's choice and the choice of a word."""

    def __init__(self, vocabulary: OutputVocabulary, seed: int, top_k: int = -1, top_p: float = -1.0) -> None:
        super().__init__(vocabulary)
        self.rng, self.top_k, self.top_p = np.random.default_rng(seed), top_k, top_p

    def closing_point(self) -> float:
        # Of two outcomes, a cut keeps only the likelier when its probability reaches `top_p`.
        limit = 0.5 if self.top_k == 1 else max(self.top_p, 0.5) if self.top_p > 0 else 1.0
        return min(max(self.rng.random(), 1 - limit), limit)

    def pick(self, log_probs: np.ndarray) -> int:
        best = log_probs.max()
        if not np.isfinite(best):
            return int(log_probs.argmax())
        weights = np.exp(log_probs - best)
        kept = self.top_k if 0 < self.top_k < len(weights) else len(weights)
        if self.top_p > 0:
            totals = np.sort(weights)[::-1].cumsum(dtype=np.float64)
            kept = min(kept, 1 + int(totals.searchsorted(self.top_p * totals[-1])))
        if kept < len(weights):
            indices = np.argpartition(-weights, kept - 1)[:kept]
            return int(indices[self._draw(weights[indices])])
        return self._draw(weights)

    def position(self, positions: list[int]) -> int:
        return positions[0] if len(positions) == 1 else positions[self.rng.integers(len(positions))]

    def _draw(self, weights: np.ndarray) -> int:
        totals = weights.cumsum(dtype=np.float64)
        return int(totals.searchsorted(self.rng.random() * totals[-1], side="right"))


def single_path(rules: Rules, chooser: Greedy, end_head: bool) -> Search:
    hypothesis = Hypothesis(rules.start())
    floors: list[float] = []  # by step: the slot closes if `go_on` is at or under this
    while hypothesis.tree.open_count:
        tree, step = hypothesis.tree, len(hypothesis.tree.actions)
        options = rules.options(tree)
        if not hypothesis.ahead:
            if end_head:
                floors += [math.log1p(-chooser.closing_point()) for _ in range(len(tree.slots) - len(floors))]
                if tree.word_count >= rules.min_words and not rules.owed(tree):  # every slot may close
                    hypothesis.floors = floors[step:]
            yield [hypothesis]
        scores = hypothesis.ahead[0]
        if not options.owed and not options.gaps:
            action = END
        elif end_head:
            action = END if scores.go_on <= floors[step] else chooser.action(scores, options, False)
        else:
            action = chooser.action(scores, options, True)
        if action == END and not options.close:
            options = Options(False, options.owed) if options.owed else options
            action = chooser.action(scores, options, False)
        if action == END:
            hypothesis = hypothesis.take(END, 0, scores.close)
        else:
            position = chooser.position(chooser.vocabulary.positions(action, options))
            hypothesis = hypothesis.take(action, position, scores.word(action))
    return [hypothesis]
