"""`prepare recipes` on a corpus, beside a tenth of it."""

import argparse
import itertools
import os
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


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This suite has no flags of its own."""


def _prepare(path: Path) -> tuple[float, float]:
    """The whole command's processor seconds and peak resident megabytes."""
    command = [
        sys.executable,
        "-m",
        "fairseq_coherence",
        "prepare",
        "recipes",
        path,
        "--destdir",
        f"{path}.bin",
    ]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"prepare recipes failed on {path}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**10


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
    yield Row(f"`prepare recipes` on {count:,} recipes", f"the same on {count // 10:,}", 11, ratios, seconds)
    yield MemoryRow(f"`prepare recipes` on {count // 10:,} (whole process)", runs[0][1][1], runs[0][0][1])
