"""`fairseq-coherence audit`"""

import argparse
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fairseq_coherence.cli import ratings, teacher_input
from fairseq_coherence.cli.values import whole_number
from fairseq_coherence.errors import UserError
from fairseq_coherence.text.chat import Text

if TYPE_CHECKING:
    from fairseq_coherence.teachers.loading import AnyTeacher

Rows = dict[str, dict[str, Any]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    texts = parser.add_mutually_exclusive_group(required=True)
    texts.add_argument("file", nargs="?", metavar="FILE", help=teacher_input.FILE_HELP)
    texts.add_argument("--ref", metavar="FILE", help="another way to give FILE")
    texts.add_argument(
        "--ratings",
        metavar="F",
        help="in place of FILE: measure agreement with people, on a table with text and rating, and "
        "optionally group and source",
    )
    teacher_input.add_teacher_arguments(parser)
    parser.add_argument("--seed", type=whole_number(0), default=1, help="for the cheats and the interval")


def run(args: argparse.Namespace) -> None:
    if args.ratings:
        ratings.run(args)
        return
    texts = teacher_input.text_file(args, args.file or args.ref).read(gold=True)
    documents = list(texts.documents)
    judge = teacher_input.open_judge(args)
    documents = judge.within_limits(documents)
    gold, sources = list(map(judge.text_of, documents)), [document.source for document in documents]
    try:
        rows = audit_rows(judge.teacher, gold, sources, args.seed)
    except UserError as error:
        raise UserError(f"{texts.name}: {error}") from None
    if args.json:
        print(json.dumps(rows))
    else:
        print_rows(rows)


def print_rows(rows: Rows) -> None:
    print(f"{'text':<18} {'reward':>7} {'of gold':>8} {'gold wins':>10} {'texts':>7}")
    for kind, row in rows.items():
        more = f" {row['gold_wins']:>9.1f}% {row['texts']:>7,}" if "gold_wins" in row else ""
        print(f"{kind:<18} {row['reward']:>+7.3f} {row['share']:>7.1f}%{more}")
    if stock := rows.get("stock_text"):
        print(f"\nThe best stock text, which outscores {100 - stock['gold_wins']:.0f}% of the texts:")
        print(teacher_input.on_one_line(stock["template"]))


def audit_rows(
    teacher: "AnyTeacher", texts: Sequence[Text], sources: Sequence[str | None], seed: int
) -> Rows:
    from fairseq_coherence.teachers.audit.spoiled_copies import audit

    return {kind: row.to_json() for kind, row in audit(teacher, texts, sources, seed).items()}
