"""Read rows of tokens in batches of similar lengths, and remember what was read."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from fairseq_coherence.devices import to_device

Row = TypeVar("Row")
Key = TypeVar("Key", bound=Hashable)

TOKENS_ON_A_CPU, TOKENS_ON_A_GPU = 1024, 16384  # in one batch, with its padding
REMEMBERED = 2**13


def by_length(lengths: Sequence[int], device: torch.device) -> list[list[int]]:
    """The places of the rows in each batch."""
    is_cpu = device.type == "cpu"
    budget = TOKENS_ON_A_CPU if is_cpu else TOKENS_ON_A_GPU
    batches: list[list[int]] = []
    padding = budget
    for place in sorted(range(len(lengths)), key=lambda place: -lengths[place]):
        width = lengths[batches[-1][0]] if batches else budget
        padding += width - lengths[place]
        # A CPU pays for each padded token, and little for one more batch.
        if not batches or width * (len(batches[-1]) + 1) > budget or (is_cpu and padding > budget // 8):
            batches.append([])
            padding = 0
        batches[-1].append(place)
    return batches


def in_batches(
    read: Callable[[list[Row]], Tensor], rows: Sequence[Row], lengths: Sequence[int], device: torch.device
) -> Tensor:
    """(rows, ...): what `read` gives for each row, in the rows' order and still on the device."""
    batches = by_length(lengths, device)
    results = torch.cat([read([rows[place] for place in batch]) for batch in batches])
    return results.index_select(0, to_device(np.argsort(np.concatenate(batches)), device))


def padded(rows: Sequence[Sequence[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """(rows, longest) twice: the rows filled with 0, and where they have a token."""
    longest = max(map(len, rows))
    ids = to_device([[*row, *[0] * (longest - len(row))] for row in rows], device)
    lengths = to_device(list(map(len, rows)), device)
    return ids, torch.arange(longest, device=device) < lengths.unsqueeze(1)


def in_pieces(tokens: Sequence[int], longest: int) -> list[tuple[int, ...]]:
    """As few pieces as will do, of equal size."""
    count = -(-len(tokens) // longest)
    size = -(-len(tokens) // count)
    return [tuple(tokens[start : start + size]) for start in range(0, len(tokens), size)]


class Memory(Generic[Key]):
    """A network's last results, on the host. A guide and an audit ask about the same sentences often."""

    def __init__(self, compute: Callable[[list[Key]], Tensor]) -> None:
        self.compute = compute
        self.results: dict[Key, np.ndarray] = {}

    def __call__(self, keys: Sequence[Key]) -> list[np.ndarray]:
        """One row for each key, with at most one wait for the device."""
        if len(self.results) > REMEMBERED:
            self.results = {key: self.results[key] for key in keys if key in self.results}
        if new := [key for key in dict.fromkeys(keys) if key not in self.results]:
            self.results.update(zip(new, map(np.copy, self.compute(new).cpu().numpy()), strict=True))
        return [self.results[key] for key in keys]

    def __getstate__(self) -> dict[str, Any]:
        return {"compute": self.compute, "results": {}}
