"""`fairseq-coherence audit`"""

import argparse
import json
import math
from typing import Any

from fairseq_coherence.cli import teacher_input
from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.generate_output import read_samples


def add_arguments(parser: argparse.ArgumentParser) -> None:
    teacher_input.add_teacher_arguments(parser)
    parser.add_argument("--ref", required=True, metavar="R", help="held-out texts to corrupt, one a line")
    parser.add_argument("--seed", type=int, default=1, help="makes the cheats")


def run(args: argparse.Namespace) -> None:
    samples = read_samples(args.ref)
    is_plain = samples[0].hypotheses[0].score is None
    if not is_plain and any(sample.reference is None for sample in samples):
        raise UserError(f"{args.ref} is fairseq output without T- lines, so it holds no references")
    texts = (
        [sample.hypotheses[0].text for sample in samples]
        if is_plain
        else [sample.reference or "" for sample in samples]
    )
    sources = teacher_input.read_sources(args, [sample.source for sample in samples], args.ref)
    teacher = teacher_input.open_teacher(args)
    try:
        if teacher.order == "next_step":
            rows = _next_step_rows(teacher, texts, sources, args.seed)
        else:
            rows = _reference_rows(teacher, texts, args.seed)
    except UserError as error:
        raise UserError(f"{args.ref}: {error}") from None
    if args.json:
        print(json.dumps(rows))
        return
    more = f" {'gold wins':>10} {'texts':>7}" if teacher.order == "next_step" else ""
    print(f"{'text':<18} {'reward':>7} {'of gold':>8}{more}")
    for kind, row in rows.items():
        more = f" {row['gold_wins']:>9.1f}% {row['texts']:>7,}" if "gold_wins" in row else ""
        print(f"{kind:<18} {row['reward']:>+7.3f} {row['share']:>7.1f}%{more}")


def _reference_rows(teacher: Any, texts: list[str], seed: int) -> dict[str, dict[str, float]]:
    from fairseq_coherence.teachers.paper.cheats import audit

    rewards = audit(teacher, texts, seed)
    if rewards["gold"] <= 0:
        raise UserError("the teacher gives these texts no reward, so there are no shares")
    return {
        kind: {"reward": reward, "share": 100 * reward / rewards["gold"]} for kind, reward in rewards.items()
    }


def _next_step_rows(
    teacher: Any, texts: list[str], sources: list[str | None], seed: int
) -> dict[str, dict[str, float]]:
    """Scores are log-probabilities, so a share is a ratio of mean probabilities (geometric ones)."""
    from fairseq_coherence.teachers.next_step.audit import audit

    findings = audit(teacher, list(map(teacher_input.tabbed_sentences, texts)), sources, seed)
    return {
        kind: {
            "reward": found.reward,
            "share": 100 * math.exp(found.reward - found.gold_reward),
            "texts": found.texts,
        }
        | ({} if kind == "gold" else {"gold_wins": found.gold_wins})
        for kind, found in findings.items()
    }
