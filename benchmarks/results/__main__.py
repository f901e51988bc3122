"""Run a table of docs/results.md, and print it. Run it again after an interruption, or to add rows."""

import argparse
import importlib
import sys
from pathlib import Path

from benchmarks.results.runner import Failure, Run

TABLES = (
    "coherence abstracts stories sorting pretrained recipes teachers reordering samples infilling "
    "translation parity tree_defaults"
).split()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.results", description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("out", type=Path, help="the folder for corpora, models, outputs and scores")
    parser.add_argument("data", type=Path, help="the folder with the train, valid and test files")
    parser.add_argument("rows", nargs="*", help="only these rows; ROW@SEED is a row with another seed")
    parser.add_argument("--split", default="test", choices=("valid", "test"), help="the split to score")
    args = parser.parse_args()
    module = importlib.import_module(f"benchmarks.results.{args.table}")
    run = Run(module.table(), args.out, args.data)
    try:
        print(getattr(module, "tabulate", Run.tabulate)(run, args.table, args.rows, args.split))
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
