"""What `score`, `sort` and `rerank` put out: the user's rows with new columns, JSON, and progress."""

import argparse
import contextlib
import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

from fairseq_coherence.files.atomic import refuse_overwriting
from fairseq_coherence.files.table_output import SUFFIXES, Row, Rows, as_json, json_list, table_writer

Item = TypeVar("Item")


def add_output_argument(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("--output", metavar="F", help=f"write {what}; F ends in {', '.join(SUFFIXES)}")


def output_rows(
    path: str | None, inputs: Iterable[str | None], typical: Row | None = None
) -> contextlib.AbstractContextManager[Rows | None]:
    """A `table_writer` that overwrites none of `inputs`, or None if there is no `path`."""
    if path is None:
        return contextlib.nullcontext()
    refuse_overwriting(inputs, [path])
    return table_writer(path, typical)


def print_json_list(items: Iterable[object]) -> None:
    """Print one JSON list, each item as soon as it is known."""
    for piece in json_list(as_json(item, ensure_ascii=True) for item in items):
        print(piece, end="", flush=True)


def with_progress(items: Iterable[Item], prints_each: bool, unit: str = "texts") -> Iterable[Item]:
    """Counted in a terminal, unless the results themselves go by there."""
    is_shown = sys.stderr.isatty() and not (prints_each and sys.stdout.isatty())
    return tqdm(items, unit=f" {unit}", leave=False, disable=not is_shown, smoothing=0)
