"""Run many searches side by side, with one pass of the network for all that wait on it.

A search is plain Python, and sees only a few words of each slot. An accelerator is read once in a pass.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_coherence.devices import to_device, to_lists
from fairseq_coherence.sampling import draw_words, top_words
from fairseq_coherence.tree.decoding import Distribution
from fairseq_coherence.tree.networks.base import EncodedSource, SlotRange, TreeNetwork
from fairseq_coherence.tree.slots.constraints import Rules, Template
from fairseq_coherence.tree.slots.hypothesis import Draws, PartialTree, Scores, Search
from fairseq_coherence.tree.structure import END, UNKNOWN
from fairseq_coherence.tree.vocabulary import OutputVocabulary


class _Slots(NamedTuple):
    """The slots of one pass, as parallel lists."""

    rows: list[int]
    closing_thresholds: list[float]
    draws: list[Draws | None]  # each with the one uniform number of its slot


class Scorer:
    def __init__(
        self,
        network: TreeNetwork,
        encoded: EncodedSource,
        rules: Sequence[Rules],
        vocabulary: OutputVocabulary,
        distribution: Distribution,
        shortlist: int | None,
    ) -> None:
        """`rules` has one entry for each row. `shortlist` is a beam's width; `single_path` needs none."""
        self.network, self.rules, self.distribution = network, rules, distribution
        self.reader = network.reader(encoded)
        self.device = network.embedding.weight.device
        self.shortlist = min(shortlist or 1, network.options.vocabulary - UNKNOWN)
        self.any_free = any(rule.free for rule in rules)
        self.nothing = torch.empty(0, device=self.device)
        self.required = self.joining = self.unknown_penalties = None
        if width := max(len(rule.required) for rule in rules):
            padded = [[*rule.required, *[UNKNOWN] * (width - len(rule.required))] for rule in rules]
            self.required = network.embedding.known(to_device(padded, self.device))  # (rows, width)
        if vocabulary.joining is not None and any(isinstance(rule, Template) for rule in rules):
            self.joining = to_device(vocabulary.joining, self.device)
        penalties = [0.0 if getattr(rule, "unknown", True) else math.inf for rule in rules]
        if any(penalties):
            self.unknown_penalties = to_device(penalties, self.device)  # (rows,)

    def run(self, searches: Sequence[Search]) -> list[list[PartialTree]]:
        """Run one search for each row to its end, and return each one's finished hypotheses."""
        results: list[list[PartialTree]] = [[] for _ in searches]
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

    def _score(self, waiting: list[tuple[int, PartialTree]]) -> None:
        """Make one pass of the network, and give each hypothesis its `next_scores`."""
        readable = self.network.readable
        requests = [
            SlotRange(row, h.state, h.tree, len(h.tree.actions), readable(h.tree)) for row, h in waiting
        ]
        features, states = self.reader.read(requests)
        counts = [request.stop - request.start for request in requests]
        slots = _Slots([], [], [])
        for (row, hypothesis), count in zip(waiting, counts, strict=True):
            thresholds, draws = hypothesis.closing_thresholds, hypothesis.draws
            for at in range(count):
                slots.rows.append(row)
                slots.closing_thresholds.append(thresholds[at] if at < len(thresholds) else -math.inf)
                slots.draws.append(draws and Draws(draws.uniforms[at : at + 1], *draws[1:]))
        scores, start = self._slot_scores(features, slots), 0
        for (_, hypothesis), count, state in zip(waiting, counts, states, strict=True):
            hypothesis.state, hypothesis.next_scores = state, scores[start : start + count]
            hypothesis.passes += 1
            start += count

    def _slot_scores(self, features: Tensor, slots: _Slots) -> list[Scores]:
        network, temperature = self.network, self.distribution.temperature
        everywhere = range(len(slots.rows))
        if network.end_head is None:
            log_probs = network.output_log_probs(features, temperature)
            closes, words, drawn = self._list_words(log_probs, slots, everywhere, log_probs[:, END].clone())
            return [Scores(closes[at], 0.0, words[at], drawn[at]) for at in everywhere]

        logits = network.end_logits(features, temperature, self.distribution.end_threshold)
        ends = F.logsigmoid(torch.stack([logits, -logits]))
        if not features.is_cpu:  # there, to project every slot costs less than to ask which will close
            log_probs = network.output_log_probs(features, temperature)
            (closes, go_ons), words, drawn = self._list_words(log_probs, slots, everywhere, ends)
            wanted = _wanting_words(go_ons, slots)
            words, drawn = [words[at] for at in wanted], [drawn[at] for at in wanted]
        else:
            closes, go_ons = ends.tolist()
            wanted, words, drawn = _wanting_words(go_ons, slots), [], []
            if wanted:
                log_probs = network.output_log_probs(self._select(features, wanted), temperature)
                _, words, drawn = self._list_words(log_probs, slots, wanted, self.nothing)
        words_at, drawn_at = (dict(zip(wanted, each, strict=True)).get for each in (words, drawn))
        columns = closes, go_ons, map(words_at, everywhere), map(drawn_at, everywhere)
        return list(map(Scores._make, zip(*columns, strict=True)))

    def _list_words(
        self, log_probs: Tensor, slots: _Slots, listed: Sequence[int], ends: Tensor
    ) -> tuple[Any, list[dict[int, float]], list[dict]]:
        """Read `ends`, and the `Scores.words` and `Scores.drawn` of the `listed` slots, in one copy.

        `log_probs` is (listed, vocabulary), and is overwritten.
        """
        rows, draws = [slots.rows[at] for at in listed], [slots.draws[at] for at in listed]
        if self.distribution.penalties is not None:
            log_probs -= self.distribution.penalties
        required = self.nothing
        if self.required is not None:
            required = log_probs.gather(1, self.required[to_device(rows, self.device)])
        if self.unknown_penalties is not None:  # only now, since a typed word is scored as the unknown one
            log_probs[:, UNKNOWN] -= self.unknown_penalties[to_device(rows, self.device)]

        groups = defaultdict(list)  # of the slots that ask for the same
        for at, request in enumerate(draws if self.any_free else ()):
            groups[request and request[1:]].append(at)
        parts = []
        for kind, members in groups.items():
            selected = self._select(log_probs, members)
            parts += self._draw(selected, [draws[at] for at in members]) if kind else self._best(selected)
        read_ends, read_required, *read = to_lists(ends, required, *parts)

        words: list[dict[int, float]] = [{} for _ in rows]
        drawn: list[dict] = [{}] * len(rows)
        tables = iter(read)
        for kind, members in groups.items():
            ids, values = next(tables), next(tables)
            for at, slot_ids, slot_values in zip(members, ids, values, strict=True):
                words[at].update(zip(slot_ids, slot_values, strict=True))
            if kind:
                supports, masses = kind[0], next(tables)
                for at, slot_ids, slot_masses in zip(members, ids, masses, strict=True):
                    outcomes = zip(supports, slot_ids, slot_masses, strict=True)
                    drawn[at] = {support: (action, mass) for support, action, mass in outcomes}
        for slot_words, row, values in zip(words, rows, read_required, strict=False):
            slot_words.update(zip(self.rules[row].required, values, strict=False))
        return read_ends, words, drawn

    def _best(self, log_probs: Tensor) -> list[Tensor]:
        """The ids and the log-probabilities of each slot's best words."""
        log_probs = log_probs[:, UNKNOWN:]
        values, ids = top_words(log_probs, self.shortlist)
        if self.joining is not None:  # near the length limit, only a piece that joins nothing may fit
            value, index = log_probs.masked_fill(self.joining[UNKNOWN:], -torch.inf).max(1, keepdim=True)
            values, ids = torch.cat([values, value], 1), torch.cat([ids, index], 1)
        return [ids + UNKNOWN, values]

    def _draw(self, log_probs: Tensor, requests: list[Any]) -> list[Tensor]:
        """The drawn ids, their log-probabilities, and those of their supports: each (slots, supports)."""
        _, supports, top_k, top_p = requests[0]
        uniforms = to_device([request.uniforms[0] for request in requests], self.device, torch.float32)
        results = []
        for support in supports:
            allowed = log_probs.clone()
            allowed[:, END + support.end : UNKNOWN] = -torch.inf
            if not support.joining and self.joining is not None:
                allowed[:, UNKNOWN:].masked_fill_(self.joining[UNKNOWN:], -torch.inf)
            ids, masses = draw_words(allowed, uniforms, top_k, top_p)
            results.append((ids if support.end else ids.clamp(min=UNKNOWN), masses))
        ids, masses = (torch.stack(column, 1) for column in zip(*results, strict=True))
        return [ids, log_probs.gather(1, ids), masses]

    def _select(self, tensor: Tensor, rows: list[int]) -> Tensor:
        return tensor if len(rows) == len(tensor) else tensor.index_select(0, to_device(rows, self.device))


def _wanting_words(go_ons: list[float], slots: _Slots) -> list[int]:
    """The slots that may take a word. One whose `go_on` is NaN does."""
    return [
        at
        for at, (go_on, threshold) in enumerate(zip(go_ons, slots.closing_thresholds, strict=True))
        if threshold == -math.inf or not go_on <= threshold
    ]
