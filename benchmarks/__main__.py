"""`python -m benchmarks DATA`: run the suites, and print their rows as Markdown tables."""

import argparse
import importlib
import logging
import platform
import sys
from pathlib import Path

import torch

from benchmarks.harness import MemoryRow, Row

SUITES = ("recipes", "overlap", "trees", "preparing", "accelerators")


def table(rows: list[Row]) -> str:
    lines = ["| Work | Beside | Ratio | Spread | Target | Met | Seconds |", "|---|---|--:|--:|--:|---|--:|"]
    for row in rows:
        spread = f"{min(row.ratios):.3g} to {max(row.ratios):.3g}"
        met = "yes" if row.ratio <= row.target else "**no**"
        cells = [
            row.work,
            row.beside,
            f"{row.ratio:.3g}",
            spread,
            f"{row.target:.3g}",
            met,
            f"{row.seconds:.3g}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def memory_table(rows: list[MemoryRow]) -> str:
    lines = ["| Work | Peak MB | At ten times the size | Growth |", "|---|--:|--:|--:|"]
    lines += [
        f"| {row.work} | {row.usual:.0f} | {row.tenfold:.0f} | {row.tenfold / row.usual:.1f}x |"
        for row in rows
    ]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of corpora: see docs/performance.md")
    parser.add_argument("--work", type=Path, default=Path("runs/benchmarks"), help="keeps trained models")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=SUITES[:-1])
    suites = {name: importlib.import_module(f"benchmarks.{name}") for name in SUITES}
    for suite in suites.values():
        suite.add_arguments(parser)
    args = parser.parse_args()
    if not args.data.is_dir():
        parser.error(f"{args.data}: no such folder")
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    args.work.mkdir(parents=True, exist_ok=True)

    logging.disable(logging.INFO)
    torch.set_num_threads(1)
    rows = []
    for name in args.only:
        for row in suites[name].measure(args):
            print(row, file=sys.stderr)
            rows.append(row)
    print(
        f"Python {platform.python_version()}, torch {torch.__version__}, one thread, {args.repeats} repeats\n"
    )
    print(table([row for row in rows if isinstance(row, Row)]), end="\n\n")
    print(memory_table([row for row in rows if isinstance(row, MemoryRow)]))


if __name__ == "__main__":
    main()
