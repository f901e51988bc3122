"""The flags that say how to read recipe files, shared by `convert` and `prepare recipes`."""

import argparse
import dataclasses

from fairseq_coherence.cli.values import add_encoding_argument
from fairseq_coherence.recipes.reading import FORMATS, ReadOptions


def _separator(text: str) -> str:
    separator = "\t" if text.lower() in ("tab", "\\t") else text
    if len(separator) != 1 or separator in '"\r\n\0 ':
        raise argparse.ArgumentTypeError(f"{text!r} is not a separator: give one character, or `tab`")
    return separator


def add_reader_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading recipe files", "Each is found from the content by default.")
    group.add_argument("--format", choices=FORMATS, help="the files' format")
    group.add_argument(
        "--separator", type=_separator, metavar="CHAR", help="between a table's cells, or `tab`"
    )
    for field in ("title", "ingredients", "instructions"):
        group.add_argument(f"--{field}-column", metavar="NAME", help=f"the column or JSON key of the {field}")
    parser.add_argument("--strict", action="store_true", help="stop at a bad record instead of skipping it")
    add_encoding_argument(parser)


def reader_options(args: argparse.Namespace) -> ReadOptions:
    return ReadOptions(**{field.name: getattr(args, field.name) for field in dataclasses.fields(ReadOptions)})
