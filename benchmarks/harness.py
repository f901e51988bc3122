"""Time two pieces of work side by side.

A suite is a module with `add_arguments(parser)` and `measure(args) -> Iterator[Row | MemoryRow]`.
`args.data` is the folder of corpora, `args.work` a folder for prepared corpora and trained models that
is kept between runs, and `args.repeats` the number of interleaved repeats.
"""

import gc
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

Work = Callable[[], object]


@dataclass
class Row:
    work: str
    beside: str
    target: float  # the highest ratio that meets the target: 0.1 means ten times faster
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


def seconds_of(work: Work) -> float:
    """Processor time. The benchmarks use one thread, so on a quiet machine this is wall time too."""
    gc.collect()
    start = time.process_time()
    work()
    return time.process_time() - start


def compare(work: str, ours: Work, beside: str, peer: Work, target: float, repeats: int) -> Row:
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
    return Row(work, beside, target, ratios, statistics.median(mine for mine, _ in pairs))


def peak_megabytes(work: Work) -> float:
    """The most memory that tensors made by `work` hold at one time."""
    from torch.profiler import ProfilerActivity, profile

    gc.collect()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak / 2**20
