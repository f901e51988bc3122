"""What a criterion needs from the trainer, and is not given."""

import argparse
import os
from typing import Any

import torch

_updates_done = 0
_share_done: float | None = 0.0


def set_current_update(updates_done: int, share_done: float | None = 0.0) -> None:
    global _updates_done, _share_done
    _updates_done = updates_done
    _share_done = share_done


def share_of_run() -> float | None:
    """How much of the run was done before this update, from 0 to 1. None if it has no length."""
    return _share_done


def current_update() -> int:
    """Updates done before this one. A criterion has no way to ask fairseq."""
    return _updates_done


def worker_rank() -> int:
    return (
        torch.distributed.get_rank()
        if torch.distributed.is_available() and torch.distributed.is_initialized()
        else 0
    )


def separate_workers_randomness() -> None:
    """fairseq seeds all workers alike before each update, so they would all draw the same numbers."""
    if rank := worker_rank():
        torch.manual_seed(int(torch.randint(2**31, ())) + rank)


class JoinPaths(argparse.Action):
    """A dataclass flag keeps its last value only. This one collects them, as fairseq's `--path a:b` does."""

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, value: Any, option_string: Any = None
    ) -> None:
        setattr(namespace, self.dest, os.pathsep.join(filter(None, [getattr(namespace, self.dest), value])))
