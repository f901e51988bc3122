"""Time two pieces of work side by side.

A suite is a module with `add_arguments(parser)` and `measure(args)`, which yields rows. `args.data` is the
folder of corpora, `args.work` a folder for prepared corpora and trained models that is kept between runs, and
`args.repeats` the number of interleaved repeats. `fairseq_flags`, `place_model` and `place_batch` apply
`args.device` and `args.precision`.
"""

import argparse
import gc
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from fairseq import utils
from torch.profiler import ProfilerActivity, profile

Work = Callable[[], object]

# The type of the weights. All but float32 are named after fairseq's flags, and --amp is for training alone.
PRECISIONS = {"float32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "amp": torch.float32}


@dataclass
class Row:
    work: str
    beside: str
    ratios: list[float]  # our time over the peer's, one for each repeat
    seconds: float  # our median time

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)


@dataclass
class MemoryRow:
    work: str
    usual: float  # peak megabytes at the usual length
    tenfold: float  # and at ten times it


@dataclass
class WaitRow:
    work: str
    passes: int  # of the decoder
    to_host: int  # reads of the device
    to_device: int  # blocking copies
    megabytes: float  # copied to the host


def fairseq_flags(args: argparse.Namespace) -> str:
    """The flags that make fairseq train on `--device` in `--precision`."""
    return " --cpu" * (args.device == "cpu") + f" --{args.precision}" * (args.precision != "float32")


def place_model(model: Any, args: argparse.Namespace) -> Any:
    """A model for decoding or scoring, on `--device` in `--precision`."""
    return model.to(args.device, PRECISIONS[args.precision])


def place_batch(batch: Any, args: argparse.Namespace) -> Any:
    return utils.apply_to_sample(lambda tensor: tensor.to(args.device), batch)


def _now() -> float:
    """Processor time, which on one thread of a quiet machine is wall time too. With a GPU, wall time."""
    if not torch.cuda.is_initialized():
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def seconds_of(work: Work) -> float:
    gc.collect()
    start = _now()
    work()
    return _now() - start


def compare(work: str, ours: Work, beside: str, peer: Work, repeats: int) -> Row:
    """Warm both up, then time them in turns, swapping who goes first."""
    ours()
    peer()
    pairs = []
    for repeat in range(repeats):
        if repeat % 2:
            theirs, mine = seconds_of(peer), seconds_of(ours)
        else:
            mine, theirs = seconds_of(ours), seconds_of(peer)
        pairs.append((mine, theirs))
    ratios = [mine / theirs for mine, theirs in pairs]
    return Row(work, beside, ratios, statistics.median(mine for mine, _ in pairs))


def peak_megabytes(work: Work, device: str = "cpu") -> float:
    """The most memory that tensors made by `work` hold at one time."""
    gc.collect()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 2**20
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak / 2**20
