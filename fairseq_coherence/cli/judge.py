"""fairseq-coherence judge"""

import argparse
import dataclasses
import json
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from fairseq_coherence.cli.evaluation_input import add_system_arguments
from fairseq_coherence.cli.values import whole_number
from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.systems import (
    check_same_inputs,
    read_recipes_for,
    read_systems,
    with_references,
    with_sources,
)
from fairseq_coherence.evaluation.text_kinds import are_recipes
from fairseq_coherence.files.atomic import atomic_file, refuse_overwriting
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.report.questions import QUESTIONS, default_questions, parse_questions
from fairseq_coherence.report.sheets import make_sheet, read_key
from fairseq_coherence.report.tally import LONG_WORDS, Preference, read_votes, tally
from fairseq_coherence.scoring.texts import read_sources


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_system_arguments(parser, required=False)
    add(
        "--src",
        metavar="S",
        help="one source a line, or a prepared corpus's SPLIT.jsonl (by default, the S- lines of H)",
    )
    add(
        "--question",
        action="append",
        metavar="Q",
        help='a question of your own, as "Which is funnier?" or "humour=Which is funnier?"; repeatable',
    )
    add("--questions", metavar="F", help="a file of such questions, one a line")
    add("--output", metavar="SHEET", help="the CSV file to write")
    add("--key", metavar="K", help="the file that unblinds the sheet (by default, SHEET with .key.json)")
    add("--examples", type=whole_number(1), default=100, metavar="N", help="texts to draw (%(default)s)")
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
        help="an example is long if its gold text has more words (%(default)s)",
    )


def run(args: argparse.Namespace) -> None:
    if args.tally:
        for flag in ("hyp", "output", "name", "ref", "recipes", "src", "question", "questions", "overwrite"):
            if getattr(args, flag):
                raise UserError(f"--tally counts filled sheets, and takes no --{flag}")
        _count(args)
    elif len(args.hyp or ()) < 2 or not args.output:
        raise UserError("give two or more --hyp and an --output to write a sheet, or --tally to count sheets")
    else:
        _write(args)


def _write(args: argparse.Namespace) -> None:
    key_path = args.key or _key_beside(args.output)
    if os.path.realpath(key_path) == os.path.realpath(args.output):
        raise UserError("--key and --output name the same file")
    refuse_overwriting([*args.hyp, args.ref, args.recipes, args.src, args.questions], [args.output, key_path])
    questions = _own_questions(args)
    systems = read_systems(args.hyp, args.name)
    references = None
    if args.ref or any(system.has_references for system in systems):
        systems, references = with_references(systems, args.ref)
    check_same_inputs(systems)
    if args.src:
        systems = with_sources(systems, read_sources(args.src, len(systems[0].samples), systems[0].path))
    count = len(systems[0].samples)
    recipes = read_recipes_for(args.recipes, count, references or ()) if args.recipes else None
    if recipes:
        references = references or [recipe.instructions for recipe in recipes]
    has_sources = bool(recipes) or any(any(system.sources) for system in systems)
    cooking = bool(recipes) or are_recipes(systems, references or ())
    if cooking and not has_sources and not questions:
        raise UserError(
            "judges need each recipe's title and ingredients: give --recipes, or ask a --question"
        )
    questions = questions or default_questions(cooking, has_sources)

    sheet, key = make_sheet(
        systems, references, recipes, args.examples, args.seed, questions, cooking and has_sources
    )
    sheet = "\ufeff" + sheet  # Excel needs the mark to read UTF-8
    for path, text in ((args.output, sheet), (key_path, key.to_text())):
        if not args.overwrite and _has_other_content(path, text):
            raise UserError(f"{path} exists, and judges' work may depend on it: name another, or --overwrite")
    with atomic_file(args.output) as sheet_file, atomic_file(key_path) as key_file:
        sheet_file.write(sheet)
        sheet_file.flush()
        key_file.write(key.to_text())

    if args.json:
        print(
            json.dumps(
                {"sheet": args.output, "key": key_path, "items": len(key.items), "questions": questions}
            )
        )
        return
    print(f"{args.output}: {len(key.items):,} pairs. Give each judge a copy, and keep {key_path} from them.")
    print("Judges write A, B or tie under each question:")
    for column, question in questions.items():
        print(f"  {question}" if column == question else f"  {column}: {question}")
    print(f"Then: fairseq-coherence judge --tally FILLED.csv... --key {shlex.quote(key_path)}")


def _own_questions(args: argparse.Namespace) -> dict[str, str]:
    typed = [("--question", text) for text in args.question or ()]
    if args.questions:
        lines = enumerate(read_lines(args.questions), start=1)
        listed = [(f"{args.questions}, line {number}", line) for number, line in lines if line.strip()]
        if not listed:
            raise UserError(f"--questions {args.questions} is empty")
        typed += listed
    return parse_questions(typed)


def _key_beside(sheet: str) -> str:
    return os.path.splitext(sheet)[0] + ".key.json"


def _has_other_content(path: str, text: str) -> bool:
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
        print(
            _format_tables(comparisons, args.long_words, "recipes" if key.questions == QUESTIONS else "texts")
        )


def _format_tables(comparisons: Sequence[Preference], long_words: int, kind: str) -> str:
    tables = []
    for subset, title in (("all", f"all {kind}"), ("long", f"over {long_words} words")):
        for comparison in comparisons:
            if shares := getattr(comparison, subset):
                rows = [(question, *dataclasses.astuple(share)) for question, share in shares.items()]
                tables.append(
                    tabulate(rows, [title, *comparison.systems, "tie", "judgements", "p"], floatfmt=".3f")
                )
    return "\n\n".join(tables)
