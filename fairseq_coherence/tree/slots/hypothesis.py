"""A tree being decoded, what its search asks about its next slots, and what it is told."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fairseq_coherence.tree.structure import END, GrowingTree


class Support(NamedTuple):
    """The actions that a draw is made among: the free words, and perhaps these."""

    end: bool
    joining: bool  # the subwords that join a neighbour


class Draws(NamedTuple):
    """A sampler's request: for each of the next slots, one draw from each support.

    Within a level, what a slot allows depends on the slots before it, so several supports may be needed.
    """

    uniforms: Sequence[float]  # one for each slot
    supports: tuple[Support, ...]
    top_k: int
    top_p: float


class Scores(NamedTuple):
    """Log-probabilities at one slot."""

    close: float
    go_on: float  # of taking any word; 0 without an end head
    # Given `go_on`: {word: value} of the required words and the best or drawn ones. None if not wanted.
    words: Any
    # For a sampler: {support: (the drawn action, the log of the support's probability)}.
    drawn: Any = None

    def word(self, word: int) -> float:
        return self.go_on + self.words[word]


@dataclass(slots=True)
class PartialTree:
    tree: GrowingTree
    score: float = 0.0
    log_probs: tuple[float, ...] = ()  # of each action
    state: Any = None
    next_scores: Sequence[Scores] = ()  # of the next slot, or of the rest of its level
    passes: int = 0
    # A next slot whose `go_on` is at or under its threshold will close, so it needs no words.
    closing_thresholds: Sequence[float] = ()
    draws: Draws | None = None  # without it, the best words are listed

    def take(self, action: int, position: int, log_prob: float) -> "PartialTree":
        """This hypothesis after one more action."""
        tree = self.tree.close() if action == END else self.tree.place(action, position)
        log_probs = self.log_probs + (log_prob,)
        return PartialTree(
            tree, self.score + log_prob, log_probs, self.state, self.next_scores[1:], self.passes
        )


# A coroutine. It yields the hypotheses that need `next_scores`, and returns the finished ones.
Search = Generator[list[PartialTree], None, list[PartialTree]]
