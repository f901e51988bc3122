"""Finished trees: gathered on the device as rows leave a search, and copied to the host once."""

from typing import Any

from torch import Tensor

from fairseq_coherence.devices import to_lists
from fairseq_coherence.tree.decoding import Written
from fairseq_coherence.tree.insertion.growth import Growth
from fairseq_coherence.tree.structure import EDGE

DROP_FINISHED_BELOW = 0.7  # of the rows; dropping them copies the others' caches


class Outputs:
    def __init__(self) -> None:
        self._snapshots: list[tuple[Tensor, ...]] = []

    def keep(self, numbers: Tensor, growth: Growth, log_probs: Tensor, closing: Tensor) -> None:
        """Note the trees as they stand. A later call for the same `numbers` (rows,) replaces this one."""
        columns = (growth.words, EDGE), (growth.levels, 0), (log_probs, 0)
        ordered = (growth.in_reading_order(values, filler)[:, 1:] for values, filler in columns)
        self._snapshots.append((numbers, growth.length[:, 0], *ordered, closing))

    def collect(self) -> list[Written]:
        """By number."""
        lists = to_lists(*(tensor for snapshot in self._snapshots for tensor in snapshot))
        size = len(self._snapshots[0])
        latest: dict[int, tuple[Any, ...]] = {}
        for start in range(0, len(lists), size):
            latest.update((row[0], row[1:]) for row in zip(*lists[start : start + size], strict=True))
        return [
            Written(words[:length], levels[:length], log_probs[:length], closing)
            for _, (length, words, levels, log_probs, closing) in sorted(latest.items())
        ]
