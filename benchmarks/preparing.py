"""`prepare recipes` on a corpus, beside a tenth of it."""

import argparse
import itertools
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import MemoryRow, Row
from benchmarks.recipes import recipe_file
from fairseq_coherence.files.text import read_lines

RECIPES = 100_000
MOST_REPEATS = 3
# Linux's own high-water mark, because getrusage would report the parent's, which a child inherits.
MEASURED = """
import sys, time
from fairseq_coherence.cli.main import main
assert main(sys.argv[1:]) == 0
print(time.process_time(), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This suite has no flags of its own."""


def _prepare(path: Path) -> tuple[float, float]:
    """The whole command's processor seconds and peak resident megabytes."""
    command = [sys.executable, "-c", MEASURED, "prepare", "recipes", path, "--destdir", f"{path}.bin"]
    seconds, kilobytes = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()[-2:]
    return float(seconds), int(kilobytes) / 2**10


def measure(args: argparse.Namespace) -> Iterator[Row | MemoryRow]:
    whole, tenth = args.work / "whole.jsonl", args.work / "tenth.jsonl"
    count = 0
    with open(whole, "w", encoding="utf-8") as all_lines, open(tenth, "w", encoding="utf-8") as some_lines:
        for count, line in enumerate(
            itertools.islice(read_lines(recipe_file(args.data, "train")), RECIPES), 1
        ):
            for file in (all_lines, some_lines) if count % 10 == 0 else (all_lines,):
                file.write(line + "\n")
    runs = [(_prepare(whole), _prepare(tenth)) for _ in range(min(args.repeats, MOST_REPEATS))]
    ratios = [large[0] / small[0] for large, small in runs]
    seconds = statistics.median(large[0] for large, _ in runs)
    yield Row(f"`prepare recipes` on {count:,} recipes", f"the same on {count // 10:,}", ratios, seconds)
    if not args.no_memory:
        yield MemoryRow(f"`prepare recipes` on {count // 10:,} (whole process)", runs[0][1][1], runs[0][0][1])
