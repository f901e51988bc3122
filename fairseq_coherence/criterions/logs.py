"""Logged values are summed over batches and workers, and divided only when they are shown."""

from collections import defaultdict
from typing import Any


def add_up(logging_outputs: list[dict[str, Any]]) -> defaultdict[str, float]:
    totals: defaultdict[str, float] = defaultdict(float)
    for log in logging_outputs:
        for name, value in log.items():
            totals[name] += float(value)
    return totals
