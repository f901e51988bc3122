"""fairseq-coherence orders"""

import argparse
import json
import sys
import textwrap

from tabulate import tabulate

from fairseq_coherence.cli.values import whole_number
from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.generate_output import read_samples
from fairseq_coherence.evaluation.orders import Orders, measure_orders
from fairseq_coherence.evaluation.systems import System, read_training_texts
from fairseq_coherence.tree.drawing import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="output of fairseq-generate --print-alignment, or -")
    add("--train", metavar="F", help="texts, tokenised like the output, for word frequencies (FILE's own)")
    add(
        "--top",
        type=whole_number(1),
        metavar="N",
        help="rows of early words, of late ones and of levels (10)",
    )
    add(
        "--min-count",
        type=whole_number(1),
        metavar="N",
        help="list only words that were written this often (a twentieth of the trees, from 1 to 10)",
    )


def run(args: argparse.Namespace) -> None:
    if args.json and args.top:
        raise UserError("--top shortens the tables, and --json has every row: give one of the two")
    system = System(args.file, args.file, read_samples(args.file))
    orders = measure_orders(system, read_training_texts(args.train) if args.train else None, args.min_count)
    if args.json:
        print(json.dumps(orders.to_json()))
        return
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(format_orders(orders, args.top or 10).encode(encoding, "replace").decode(encoding))


def format_orders(orders: Orders, top: int) -> str:
    parts = [orders.summary()]
    for headers, rows in orders.tables(top):
        sides = [
            "left" if column == 0 or "words" in header else "right" for column, header in enumerate(headers)
        ]
        cells = [list(map(printable, row)) for row in rows]
        parts.append(tabulate(cells, headers, disable_numparse=True, colalign=sides))
    return "\n\n".join([*parts, textwrap.fill(orders.LATENESS, 100)])
