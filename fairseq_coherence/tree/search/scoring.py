"""Run many searches side by side, with one pass of the network for all that wait on it.

A search is a coroutine in plain Python. It yields the hypotheses whose next slot needs scores, and finds
them in `ahead` when it resumes. The device is read a few times in a pass, however many rows there are.
"""

import contextlib
import gc
import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_coherence.tree.networks.base import Encoded, Request, TreeNetwork
from fairseq_coherence.tree.search.constraints import OutputVocabulary, Rules
from fairseq_coherence.tree.search.top_words import top_words
from fairseq_coherence.tree.structure import END, UNKNOWN, GrowingTree


class Scores(NamedTuple):
    """Log-probabilities at one slot."""

    close: float
    go_on: float  # of taking any word; 0 without an end head
    # Of each word, given `go_on`: a shortlist {word: value}, a whole row, or None if not wanted.
    words: Any

    def word(self, word: int) -> float:
        if not isinstance(self.words, dict) and word >= len(self.words):
            word = UNKNOWN
        return self.go_on + float(self.words[word])


@dataclass(slots=True)
class Hypothesis:
    tree: GrowingTree
    score: float = 0.0
    log_probs: tuple[float, ...] = ()  # of each action
    state: Any = None
    ahead: Sequence[Scores] = ()  # of the next slots: one, or the rest of a level
    passes: int = 0
    # Words are not scored in the next slots where `go_on` is at or under these.
    floors: Sequence[float] = ()

    def take(self, action: int, position: int, log_prob: float) -> "Hypothesis":
        tree = self.tree.close() if action == END else self.tree.place(action, position)
        log_probs = self.log_probs + (log_prob,)
        return Hypothesis(tree, self.score + log_prob, log_probs, self.state, self.ahead[1:], self.passes)


Search = Generator[list[Hypothesis], None, list[Hypothesis]]


@dataclass(frozen=True)
class Distribution:
    """How the network's outputs are turned into the probabilities that decoding uses."""

    vocabulary: OutputVocabulary
    temperature: float = 1.0
    end_threshold: float = 0.5
    penalties: Tensor | None = None  # (vocabulary,), taken from the words' log-probabilities


@contextlib.contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """A search makes many small objects and no cycles, and Python would keep scanning them all."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Scorer:
    def __init__(
        self,
        network: TreeNetwork,
        encoded: Encoded,
        rules: Sequence[Rules],
        distribution: Distribution,
        shortlist: int | None,
    ) -> None:
        """`rules` has one entry for each row. `shortlist` free words are listed, or with None, all."""
        self.network, self.rules, self.distribution = network, rules, distribution
        self.reader = network.reader(encoded)
        self.device = network.embedding.weight.device
        self.shortlist = shortlist and min(shortlist, network.options.vocabulary - UNKNOWN)
        self.any_free = any(rule.free for rule in rules)
        self.required = self.glued = None
        width = max(len(rule.required) for rule in rules)
        if width and shortlist:
            padded = [[*rule.required, *[UNKNOWN] * (width - len(rule.required))] for rule in rules]
            self.required = network.embedding.known(torch.tensor(padded, device=self.device))
            if distribution.vocabulary.glued is not None and self.any_free:
                self.glued = torch.from_numpy(distribution.vocabulary.glued).to(self.device)

    @_without_cycle_collection()
    def run(self, searches: Sequence[Search]) -> list[list[Hypothesis]]:
        """Each row's finished hypotheses."""
        results: list[list[Hypothesis]] = [[] for _ in searches]
        running = dict(enumerate(searches))
        while running:
            waiting = []
            for row, search in list(running.items()):
                try:
                    waiting += [(row, hypothesis) for hypothesis in next(search)]
                except StopIteration as finished:
                    results[row] = finished.value
                    del running[row]
            if waiting:
                self._score(waiting)
        return results

    def _score(self, waiting: list[tuple[int, Hypothesis]]) -> None:
        readable = self.network.readable
        requests = [
            Request(row, h.state, h.tree, len(h.tree.actions), readable(h.tree)) for row, h in waiting
        ]
        features, states = self.reader.read(requests)
        rows: list[int] = []
        floors: list[float] = []
        for (row, hypothesis), (_, _, _, start, stop) in zip(waiting, requests, strict=True):
            if stop - start == 1:  # by far the commonest case
                rows.append(row)
                floors.append(hypothesis.floors[0] if hypothesis.floors else -math.inf)
                continue
            rows += [row] * (stop - start)
            floors += [*hypothesis.floors, *[-math.inf] * (stop - start)][: stop - start]
        scores, offset = self._slot_scores(features, rows, floors), 0
        for (_, hypothesis), (_, _, _, start, stop), state in zip(waiting, requests, states, strict=True):
            hypothesis.state, hypothesis.ahead = state, scores[offset : (offset := offset + stop - start)]
            hypothesis.passes += 1

    def _slot_scores(self, features: Tensor, rows: list[int], floors: list[float]) -> list[Scores]:
        network, temperature = self.network, self.distribution.temperature
        if network.end_head is None:
            log_probs = network.output_log_probs(features, temperature)
            closes = log_probs[:, END].tolist()
            log_probs[:, END] = -torch.inf
            return [Scores(c, 0.0, w) for c, w in zip(closes, self._words(log_probs, rows), strict=True)]
        logits = network.end_logits(features, temperature, self.distribution.end_threshold)
        closes, go_ons = F.logsigmoid(torch.stack([logits, -logits])).tolist()
        wanted = [i for i, floor in enumerate(floors) if floor == -math.inf or not go_ons[i] <= floor]
        words: dict[int, Any] = {}
        if wanted:
            if len(wanted) < len(rows):
                features = features.index_select(0, torch.tensor(wanted, device=self.device))
            listed = self._words(network.output_log_probs(features, temperature), [rows[i] for i in wanted])
            words = dict(zip(wanted, listed, strict=True))
        return list(map(Scores._make, zip(closes, go_ons, map(words.get, range(len(rows))), strict=True)))

    def _words(self, log_probs: Tensor, rows: list[int]) -> Sequence[Any]:
        if self.distribution.penalties is not None:
            log_probs -= self.distribution.penalties
        if not self.shortlist:
            return list(log_probs.cpu().numpy())
        listed: list[dict[int, float]] = [{} for _ in rows]
        if self.required is not None:
            required = log_probs.gather(1, self.required[torch.tensor(rows, device=self.device)]).tolist()
            listed = [
                dict(zip(self.rules[r].required, v, strict=False))
                for r, v in zip(rows, required, strict=True)
            ]
        if self.any_free:
            self._add_best(listed, log_probs, self.shortlist)
        if self.glued is not None:  # near the length limit, only a piece that sticks to nothing may fit
            self._add_best(listed, log_probs.masked_fill(self.glued, -torch.inf), 1)
        return listed

    @staticmethod
    def _add_best(listed: list[dict[int, float]], log_probs: Tensor, count: int) -> None:
        values, words = top_words(log_probs[:, UNKNOWN:], count)
        for shortlist, ids, row in zip(listed, (words + UNKNOWN).tolist(), values.tolist(), strict=True):
            shortlist.update(zip(ids, row, strict=True))
