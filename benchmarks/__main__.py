"""`python -m benchmarks DATA`: run the suites, and print their rows as Markdown tables or as JSON."""

import argparse
import contextlib
import dataclasses
import importlib
import json
import logging
import platform
import sys
from pathlib import Path
from typing import Any

import torch

from benchmarks.harness import PRECISIONS, MemoryRow, Row, WaitRow

SUITES = tuple(
    "recipes next_step overlap trees insertion preparing waits pretrained sorting accelerators".split()
)
# These download models, or compile for minutes.
ONLY_WHEN_NAMED = ("pretrained", "sorting", "accelerators")
# These time no model, or choose the device and precision themselves.
CPU_FLOAT32_ONLY = ("overlap", "preparing", "waits", "sorting", "accelerators")


def time_table(rows: list[Row]) -> list[str]:
    return ["| Work | Beside | Ratio | Spread | Seconds |", "|---|---|--:|--:|--:|"] + [
        f"| {row.work} | {row.beside} | {row.ratio:.3g} | {min(row.ratios):.3g} to {max(row.ratios):.3g} "
        f"| {row.seconds:.3g} |"
        for row in rows
    ]


def memory_table(rows: list[MemoryRow]) -> list[str]:
    return ["| Work | Peak MB | At ten times the size | Growth |", "|---|--:|--:|--:|"] + [
        f"| {row.work} | {row.usual:.0f} | {row.tenfold:.0f} | {row.tenfold / row.usual:.1f}x |"
        for row in rows
    ]


def wait_table(rows: list[WaitRow]) -> list[str]:
    head = "| One batch of | Decoder passes | Reads by the host | Blocking copies to the device | MB read |"
    return [head, "|---|--:|--:|--:|--:|"] + [
        f"| {row.work} | {row.passes} | {row.to_host} | {row.to_device} | {row.megabytes:.3f} |"
        for row in rows
    ]


TABLES: dict[type, tuple[str, Any]] = {
    Row: ("time", time_table),
    MemoryRow: ("memory", memory_table),
    WaitRow: ("waits", wait_table),
}


def as_json(suite: str, row: Row | MemoryRow | WaitRow) -> dict[str, Any]:
    ratio = {"ratio": row.ratio} if isinstance(row, Row) else {}
    return {"suite": suite, "kind": TABLES[type(row)][0], **dataclasses.asdict(row), **ratio}


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of corpora: see docs/performance.md")
    parser.add_argument("--work", type=Path, default=Path("runs/benchmarks"), help="keeps trained models")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=SUITES)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--precision", choices=PRECISIONS, default="float32", help="as fairseq's flags")
    parser.add_argument("--no-memory", action="store_true", help="leave out the rows of peak memory")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    for name in SUITES:
        importlib.import_module(f"benchmarks.{name}").add_arguments(parser)
    args = parser.parse_args(argv)
    if not args.data.is_dir():
        parser.error(f"{args.data}: no such folder")
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: torch finds no GPU")
    if args.device == "cpu" and args.precision in ("fp16", "amp"):
        parser.error(f"--precision {args.precision} needs --device cuda; bf16 works on a CPU")
    unfit = () if (args.device, args.precision) == ("cpu", "float32") else CPU_FLOAT32_ONLY
    args.only = args.only or [name for name in SUITES if name not in (*ONLY_WHEN_NAMED, *unfit)]
    for name in set(args.only) & set(unfit):
        parser.error(f"--only {name} takes neither --device nor --precision")
    return args


def main(argv: list[str] | None = None) -> None:
    args = parse_arguments(argv)
    args.work.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    rows = []
    with contextlib.redirect_stdout(sys.stderr):  # fairseq and the peers print
        for name in args.only:
            for row in importlib.import_module(f"benchmarks.{name}").measure(args):
                print(row)
                rows.append((name, row))
    setting = {
        "python": platform.python_version(),
        "torch": torch.__version__,
        "device": torch.cuda.get_device_name() if args.device == "cuda" else "cpu",
        "precision": args.precision,
        "repeats": args.repeats,
    }
    if args.json:
        print(json.dumps({**setting, "rows": [as_json(name, row) for name, row in rows]}, indent=1))
        return
    print(", ".join(f"{name} {value}" for name, value in setting.items()) + ", one thread")
    for kind, (_, table) in TABLES.items():
        if of_kind := [row for _, row in rows if isinstance(row, kind)]:
            print("", *table(of_kind), sep="\n")


if __name__ == "__main__":
    logging.disable(logging.INFO)
    main()
