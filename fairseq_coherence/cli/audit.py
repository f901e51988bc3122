"""`fairseq-coherence audit`"""

import argparse
import json
import math
from collections.abc import Sequence
from typing import Any

from fairseq_coherence.cli import ratings, teacher_input
from fairseq_coherence.cli.values import whole_number
from fairseq_coherence.errors import UserError
from fairseq_coherence.text.chat import Text

Rows = dict[str, dict[str, Any]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    teacher_input.add_file_argument(parser, "--ref")
    parser.add_argument(
        "--ratings",
        metavar="F",
        help="in place of FILE: measure agreement with people, on a table with text and rating, and "
        "optionally group and source",
    )
    teacher_input.add_teacher_arguments(parser)
    parser.add_argument("--seed", type=whole_number(0), default=1, help="for the cheats and the interval")


def run(args: argparse.Namespace) -> None:
    if args.ratings:
        if args.file or args.file_by_flag:
            raise UserError("give texts to corrupt or --ratings, not both")
        ratings.run(args)
        return
    texts = teacher_input.read_texts(args, teacher_input.file_of(args), gold=True)
    documents = list(texts.documents)
    teacher = teacher_input.open_teacher(args)
    sentences = []
    if teacher.order == "next_step":
        sentences = [teacher_input.sentences_of(teacher, document, args.language) for document in documents]
    try:
        if sentences:
            rows = next_step_rows(teacher, sentences, [document.source for document in documents], args.seed)
        else:
            rows = _reference_rows(teacher, list(map(teacher_input.running_text, documents)), args.seed)
    except UserError as error:
        raise UserError(f"{texts.name}: {error}") from None
    if args.json:
        print(json.dumps(rows))
    else:
        print_rows(rows)


def print_rows(rows: Rows) -> None:
    counts_wins = any("gold_wins" in row for row in rows.values())
    more = f" {'gold wins':>10} {'texts':>7}" if counts_wins else ""
    print(f"{'text':<18} {'reward':>7} {'of gold':>8}{more}")
    for kind, row in rows.items():
        more = f" {row['gold_wins']:>9.1f}% {row['texts']:>7,}" if "gold_wins" in row else ""
        print(f"{kind:<18} {row['reward']:>+7.3f} {row['share']:>7.1f}%{more}")
    if stock := rows.get("stock_text"):
        print(f"\nThe best stock text, which outscores {100 - stock['gold_wins']:.0f}% of the texts:")
        print(teacher_input.on_one_line(stock["template"]))


def _reference_rows(teacher: Any, texts: list[str], seed: int) -> Rows:
    from fairseq_coherence.teachers.audit.cheats import audit

    rewards = audit(teacher, texts, seed)
    if rewards["gold"] <= 0:
        raise UserError("the teacher gives these texts no reward, so there are no shares")
    return {
        kind: {"reward": reward, "share": 100 * reward / rewards["gold"]} for kind, reward in rewards.items()
    }


def next_step_rows(teacher: Any, texts: Sequence[Text], sources: Sequence[str | None], seed: int) -> Rows:
    """Scores are log-probabilities, so a share is a ratio of mean probabilities (geometric ones)."""
    from fairseq_coherence.teachers.audit.spoiled_copies import audit

    findings = audit(teacher, texts, sources, seed)
    return {
        kind: {
            "reward": found.reward,
            "share": 100 * math.exp(found.reward - found.gold_reward),
            "texts": found.texts,
        }
        | ({} if kind == "gold" else {"gold_wins": found.gold_wins})
        | ({"template": found.template} if found.template else {})
        for kind, found in findings.items()
    }
