"""`convert`: recipe files of any supported format, as JSON Lines."""

import argparse
import contextlib
import json
import sys
from collections.abc import Iterable
from typing import TextIO

from fairseq_coherence.cli.recipe_input import add_reader_arguments, reader_options
from fairseq_coherence.files.atomic import atomic_file, refuse_overwriting
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.recipes.reading import read_recipes
from fairseq_coherence.recipes.recipe import Recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="files, folders, archives, or - for standard input"
    )
    parser.add_argument(
        "--output", "-o", metavar="FILE", help="write here, all or nothing, instead of printing"
    )
    add_reader_arguments(parser)


def run(args: argparse.Namespace) -> None:
    refuse_overwriting(args.files, [args.output])
    skipped = SkipLog(strict=args.strict)
    recipes = read_recipes(args.files, reader_options(args), skipped)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8")  # JSON is UTF-8, whatever the locale
    printing = args.output in (None, "-")
    with contextlib.nullcontext(sys.stdout) if printing else atomic_file(args.output) as output:
        _write(recipes, output, as_array=args.json)
    skipped.report()


def _write(recipes: Iterable[Recipe], output: TextIO, as_array: bool) -> None:
    for index, recipe in enumerate(recipes):
        line = json.dumps(recipe.to_json(), ensure_ascii=False)
        output.write((",\n" if index else "[\n") + line if as_array else line + "\n")
    if as_array:
        output.write("\n]\n")
