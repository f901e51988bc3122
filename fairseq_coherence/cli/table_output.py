"""`--output` of `score`, `sort` and `rerank`: the user's rows, with new columns."""

import argparse
import contextlib
import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from fairseq_coherence.files.atomic import refuse_overwriting
from fairseq_coherence.files.table_output import SUFFIXES, json_list, table_writer

logger = logging.getLogger(__name__)

AddRow = Callable[[Mapping[str, Any], Mapping[str, Any]], None]


def add_output_argument(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("--output", metavar="F", help=f"write {what}; F ends in {', '.join(SUFFIXES)}")


@contextlib.contextmanager
def output_rows(args: argparse.Namespace, path: str) -> Iterator[AddRow]:
    """`add(row, new_columns)`, which does nothing without `--output`. `path` is the file of texts."""
    if args.output is None:
        yield lambda row, new_columns: None
        return
    refuse_overwriting([path, args.src, args.teacher, getattr(args, "ref", None)], [args.output])
    renamed: dict[str, str] = {}
    with table_writer(args.output) as write:

        def add(row: Mapping[str, Any], new_columns: Mapping[str, Any]) -> None:
            # The user's own `coherence` may be people's ratings, so it is never written over.
            for name in sorted(new_columns.keys() & row.keys() - renamed.keys()):
                renamed[name] = f"input_{name}"
                while renamed[name] in row:
                    renamed[name] = f"input_{renamed[name]}"
                logger.warning(f"the input has a column {name!r}: in {args.output} it is {renamed[name]!r}")
            write({**{renamed.get(name, name): value for name, value in row.items()}, **new_columns})

        yield add


def print_json_list(items: Iterable[Any]) -> None:
    """Print one JSON list, each item as soon as it is known."""
    for piece in json_list(map(json.dumps, items)):
        sys.stdout.write(piece)


def shows_progress(prints_each_text: bool) -> bool:
    """In a terminal, unless the results themselves go by there."""
    return sys.stderr.isatty() and not (prints_each_text and sys.stdout.isatty())
