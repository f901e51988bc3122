"""`fairseq-coherence audit`"""

import argparse
import json

from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.generate_output import read_references


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--teacher", required=True, metavar="T", help="a teacher's checkpoint")
    parser.add_argument("--ref", required=True, metavar="R", help="held-out texts, one a line")
    parser.add_argument("--seed", type=int, default=1, help="makes the cheats")


def run(args: argparse.Namespace) -> None:
    references = read_references(args.ref)
    from fairseq_coherence.restoring import load_teacher
    from fairseq_coherence.teachers.cheats import audit

    teacher = load_teacher(args.teacher)
    try:
        rewards = audit(teacher, references, args.seed)
    except UserError as error:
        raise UserError(f"{args.ref}: {error}") from None
    if rewards["gold"] <= 0:
        raise UserError(f"{args.teacher} gives the texts of {args.ref} no reward, so there are no shares")
    shares = {kind: 100 * reward / rewards["gold"] for kind, reward in rewards.items()}
    if args.json:
        print(json.dumps({kind: {"reward": rewards[kind], "share": shares[kind]} for kind in rewards}))
        return
    print(f"{'text':<18} {'reward':>7} {'of gold':>8}")
    for kind, reward in rewards.items():
        print(f"{kind:<18} {reward:>+7.3f} {shares[kind]:>7.1f}%")
