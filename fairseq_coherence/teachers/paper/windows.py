"""Runs of sentences, and the orders in which a teacher reads them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_coherence.devices import to_device
from fairseq_coherence.teachers.paper.network import Documents


@dataclass
class Windows:
    """Each order is (windows, steps). Past a window's end it repeats a sentence, which `last` ignores."""

    starts: Tensor  # (windows,) sentence numbers
    lengths: Tensor  # (windows,) at least 1

    @classmethod
    def whole(cls, documents: Documents) -> "Windows":
        """One for each text. The texts must not be empty."""
        return cls(documents.starts, documents.counts)

    @classmethod
    def sample(
        cls, documents: Documents, each: int, shortest: int, longest: int, generator: torch.Generator | None
    ) -> "Windows":
        """Section 5.2: a uniform length, then a uniform start. A text that is too short is taken whole."""
        counts = documents.counts.repeat_interleave(each)
        draws = to_device(torch.rand(2, len(counts), generator=generator), counts.device)
        low, high = counts.clamp(max=shortest), counts.clamp(max=longest)
        lengths = low + (draws[0] * (high - low + 1)).long()
        return cls(
            documents.starts.repeat_interleave(each) + (draws[1] * (counts - lengths + 1)).long(), lengths
        )

    def _steps(self) -> Tensor:
        return torch.arange(int(self.lengths.max()), device=self.lengths.device)

    def _order(self, offsets: Tensor) -> Tensor:
        return self.starts.unsqueeze(1) + offsets.clamp(min=0).minimum(self.lengths.unsqueeze(1) - 1)

    def forward(self) -> Tensor:
        return self._order(self._steps())

    def reverse(self) -> Tensor:
        return self._order(self.lengths.unsqueeze(1) - 1 - self._steps())

    def shuffled(self, generator: torch.Generator | None) -> Tensor:
        """Never the forward order, where there is another."""
        steps, forward = self._steps(), self.forward()
        keys = to_device(torch.rand(forward.shape, generator=generator), steps.device)
        order = self._order((keys + (steps >= self.lengths.unsqueeze(1))).argsort(1))
        return torch.where((order == forward).all(1, keepdim=True), self.reverse(), order)

    def last(self, states: Tensor) -> Tensor:
        """Eq. 3 for several orders: (orders * windows, steps, hidden) to (orders, windows, hidden)."""
        rows = torch.arange(len(self.lengths), device=states.device)
        return states.unflatten(0, (-1, len(rows)))[:, rows, self.lengths - 1]
