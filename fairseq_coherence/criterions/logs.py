"""Logged values are summed over batches and workers, and divided only when they are shown."""

from collections import defaultdict
from typing import Any

from torch import Tensor

from fairseq_coherence.devices import to_lists


def add_up(logging_outputs: list[dict[str, Any]]) -> defaultdict[str, float]:
    """The total of each name. All tensors come from their device in one copy."""
    entries = [entry for log in logging_outputs for entry in log.items()]
    from_device = iter(to_lists(*(value.reshape(()) for _, value in entries if _is_on_device(value))))
    totals: defaultdict[str, float] = defaultdict(float)
    for name, value in entries:
        totals[name] += float(next(from_device) if _is_on_device(value) else value)
    return totals


def _is_on_device(value: Any) -> bool:
    return isinstance(value, Tensor) and not value.is_cpu
