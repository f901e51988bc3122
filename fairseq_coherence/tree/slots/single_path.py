"""Greedy decoding and sampling: one tree, one decision at a time.

With an end head, a slot first decides whether to close, and then which word to take. Without one, `<end>`
competes with the words. A slot that would close but may not takes a word that it owes, if it has one:
otherwise a policy that knows nothing of the template would write on until the length limit.
"""

import math

import numpy as np

from fairseq_coherence.tree.slots.constraints import Rules, Template
from fairseq_coherence.tree.slots.hypothesis import Draws, PartialTree, Scores, Search, Support
from fairseq_coherence.tree.structure import END
from fairseq_coherence.tree.vocabulary import Options, OutputVocabulary


class Greedy:
    """Takes the likeliest action."""

    def __init__(self, vocabulary: OutputVocabulary) -> None:
        self.vocabulary = vocabulary

    def closing_point(self) -> float:
        """The slot closes if the end head's probability reaches this."""
        return 0.5

    def draws(self, slots: int, supports: tuple[Support, ...]) -> Draws | None:
        """What to draw on the device for the next `slots` slots."""
        return None

    def action(self, scores: Scores, options: Options, with_end: bool) -> int:
        """Choose a word that `options` allow or, if `with_end`, perhaps END."""
        words = scores.words
        allowed = (word for word in words if self.vocabulary.positions(word, options))
        best = max(allowed, key=words.__getitem__)
        return END if with_end and scores.close >= words[best] else best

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

    def draws(self, slots: int, supports: tuple[Support, ...]) -> Draws:
        return Draws(self.rng.random(slots).tolist(), supports, self.top_k, self.top_p)

    def action(self, scores: Scores, options: Options, with_end: bool) -> int:
        """Free words are drawn on the device. That draw competes here with the words that are only owed."""
        if options.gaps:
            joining = bool(options.joining_gaps) or self.vocabulary.joining is None
            drawn, mass = scores.drawn[Support(with_end, joining)]
            owed = [word for word in options.owed if not self.vocabulary.free_positions(word, options)]
            candidates = {word: scores.words[word] for word in owed}
            if drawn == END or self.vocabulary.free_positions(drawn, options):
                candidates[drawn] = mass
        else:
            candidates = {END: scores.close} if with_end else {}
            candidates |= {word: scores.words[word] for word in options.owed}
        actions = list(candidates)
        return actions[0] if len(actions) == 1 else actions[self.pick(np.array([*candidates.values()]))]

    def pick(self, log_probs: np.ndarray) -> int:
        """Draw an index of `log_probs`, which need not be normalised."""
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
    """Grow one tree, in which `chooser` takes every decision."""
    hypothesis = PartialTree(rules.start())
    thresholds: list[float] = []  # by step: the slot closes if `go_on` is at or under this
    # Only a template can leave room for one piece, and none for a second that it would join.
    has_subwords = chooser.vocabulary.joining is not None
    joining = (True, False) if has_subwords and isinstance(rules, Template) else (True,)
    word_supports, end_supports = (tuple(Support(end, joins) for joins in joining) for end in (False, True))
    while hypothesis.tree.open_count:
        tree, step = hypothesis.tree, len(hypothesis.tree.actions)
        options = rules.options(tree)
        if not hypothesis.next_scores:
            all_may_close = tree.word_count >= rules.min_words and not rules.owed(tree)
            if end_head:
                new_slots = range(len(thresholds), len(tree.slots))
                thresholds += [math.log1p(-chooser.closing_point()) for _ in new_slots]
                hypothesis.closing_thresholds = thresholds[step:] if all_may_close else ()
                supports = word_supports
            else:
                supports = end_supports if all_may_close else end_supports + word_supports
            hypothesis.draws = chooser.draws(tree.open_count, supports) if rules.free else None
            yield [hypothesis]
        scores = hypothesis.next_scores[0]
        if not options.owed and not options.gaps:
            action = END
        elif end_head:
            action = END if scores.go_on <= thresholds[step] else chooser.action(scores, options, False)
        else:
            action = chooser.action(scores, options, options.close or bool(options.owed))
        if action == END and not options.close:
            options = Options(False, options.owed) if options.owed else options
            action = chooser.action(scores, options, False)
        if action == END:
            hypothesis = hypothesis.take(END, 0, scores.close)
        else:
            position = chooser.position(chooser.vocabulary.positions(action, options))
            hypothesis = hypothesis.take(action, position, scores.word(action))
    return [hypothesis]
