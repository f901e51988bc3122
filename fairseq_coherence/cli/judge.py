"""fairseq-coherence judge"""

import argparse
import dataclasses
import json
import logging
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from fairseq_coherence.cli.evaluation_input import add_system_arguments
from fairseq_coherence.cli.values import whole_number
from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.presets.recipes import is_raw
from fairseq_coherence.evaluation.systems import (
    check_same_inputs,
    read_recipes_for,
    read_systems,
    with_references,
)
from fairseq_coherence.files.atomic import atomic_file
from fairseq_coherence.report.sheets import QUESTIONS, make_sheet, read_key
from fairseq_coherence.report.tally import LONG_WORDS, Comparison, read_votes, tally

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_system_arguments(parser, required=False)
    add("--output", metavar="SHEET", help="the CSV file to write")
    add("--key", metavar="K", help="the file that unblinds the sheet (by default, SHEET with .key.json)")
    add("--examples", type=whole_number(1), default=100, metavar="N", help="recipes to draw (%(default)s)")
    add("--seed", type=int, default=1, help="for the draw and the shuffle (%(default)s)")
    add("--overwrite", action="store_true", help="replace a sheet or a key that differs")
    add(
        "--tally", action="extend", nargs="+", metavar="SHEET", help="count filled sheets, one for each judge"
    )
    add(
        "--long-words",
        type=whole_number(0),
        default=LONG_WORDS,
        metavar="N",
        help="a recipe is long if its gold text has more words (%(default)s)",
    )


def run(args: argparse.Namespace) -> None:
    if args.tally and (args.hyp or args.output):
        raise UserError("--tally counts filled sheets, and takes neither --hyp nor --output")
    if args.tally:
        _count(args)
    elif len(args.hyp or ()) < 2 or not args.output:
        raise UserError("give two or more --hyp and an --output to write a sheet, or --tally to count sheets")
    else:
        _write(args)


def _write(args: argparse.Namespace) -> None:
    systems = read_systems(args.hyp, args.name)
    references = None
    if args.ref or any(system.has_references for system in systems):
        systems, references = with_references(systems, args.ref)
    check_same_inputs(systems)
    recipes = read_recipes_for(args.recipes, len(systems[0].samples)) if args.recipes else None
    if recipes:
        references = references or [recipe.instructions for recipe in recipes]
    elif not any(system.samples[0].source for system in systems):
        raise UserError("judges need each recipe's title and ingredients: give --recipes")
    if len({is_raw(system.texts) for system in systems}) > 1:
        logger.warning("only some of the systems are tokenised, so judges can tell them apart")

    sheet, key = make_sheet(systems, references, recipes, args.examples, args.seed)
    key_path = args.key or _key_beside(args.output)
    if os.path.realpath(key_path) == os.path.realpath(args.output):
        raise UserError("--key and --output name the same file")
    sheet = "\ufeff" + sheet  # Excel needs the mark to read UTF-8
    for path, text in ((args.output, sheet), (key_path, key.to_text())):
        if not args.overwrite and _would_lose(path, text):
            raise UserError(f"{path} exists, and judges' work may depend on it: name another, or --overwrite")
    with atomic_file(args.output) as sheet_file, atomic_file(key_path) as key_file:
        sheet_file.write(sheet)
        sheet_file.flush()
        key_file.write(key.to_text())

    if args.json:
        print(
            json.dumps(
                {"sheet": args.output, "key": key_path, "items": len(key.items), "questions": QUESTIONS}
            )
        )
        return
    print(f"{args.output}: {len(key.items):,} pairs. Give each judge a copy, and keep {key_path} from them.")
    print("Judges write A, B or tie under each question:")
    print("\n".join(f"  {column}: {question}" for column, question in QUESTIONS.items()))
    print(f"Then: fairseq-coherence judge --tally FILLED.csv... --key {shlex.quote(key_path)}")


def _key_beside(sheet: str) -> str:
    return os.path.splitext(sheet)[0] + ".key.json"


def _would_lose(path: str, text: str) -> bool:
    try:
        return os.path.isfile(path) and Path(path).read_bytes() not in (b"", text.encode())
    except OSError:
        return True


def _count(args: argparse.Namespace) -> None:
    if len({os.path.realpath(path) for path in args.tally}) < len(args.tally):
        raise UserError("--tally names the same sheet twice")
    key_path = args.key or next(filter(os.path.isfile, map(_key_beside, args.tally)), None)
    if key_path is None:
        raise UserError("give --key: the .key.json file that was written beside the sheet")
    key = read_key(key_path)
    comparisons = tally([vote for path in args.tally for vote in read_votes(path, key)], key, args.long_words)
    if args.json:
        print(
            json.dumps(
                {"comparisons": list(map(dataclasses.asdict, comparisons)), "long_words": args.long_words}
            )
        )
    else:
        print(_format_tables(comparisons, args.long_words))


def _format_tables(comparisons: Sequence[Comparison], long_words: int) -> str:
    tables = []
    for subset, title in (("all", "all recipes"), ("long", f"over {long_words} words")):
        for comparison in comparisons:
            if shares := getattr(comparison, subset):
                rows = [(question, *dataclasses.astuple(share)) for question, share in shares.items()]
                tables.append(
                    tabulate(rows, [title, *comparison.systems, "tie", "judgements", "p"], floatfmt=".3f")
                )
    return "\n\n".join(tables)
