"""fairseq-coherence evaluate"""

import argparse
import json

from tabulate import tabulate

from fairseq_coherence.cli.evaluation_input import add_scoring_arguments, add_system_arguments, settings_of
from fairseq_coherence.cli.values import language_code
from fairseq_coherence.evaluation.comparison import PRESETS, Evaluation, evaluate, match_references
from fairseq_coherence.evaluation.systems import read_systems
from fairseq_coherence.metrics.statistics import CONFIDENCE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_system_arguments(parser, required=True)
    parser.add_argument("--preset", required=True, choices=list(PRESETS), help="which scores")
    parser.add_argument(
        "--language",
        type=language_code,
        metavar="CODE",
        help="of the splitter, for documents and ordering (en)",
    )
    add_scoring_arguments(parser)


def run(args: argparse.Namespace) -> None:
    systems, references = match_references(args.preset, read_systems(args.hyp, args.name), args.ref)
    evaluation = evaluate(args.preset, systems, references, settings_of(args))
    print(json.dumps(evaluation.to_json(), indent=1) if args.json else format_table(evaluation))


def format_table(evaluation: Evaluation) -> str:
    """A row for each score. A system has a column, and another for its difference from the first."""
    names = evaluation.score_names
    headers, columns, sides = [""], [names], ["left"]
    for system in evaluation.systems:
        scores = (system.scores.get(name) for name in names)
        headers.append(system.name)
        columns.append(["missing" if score is None else f"{score:.2f}" for score in scores])
        sides.append("right")
        if system.differences:
            headers.append("difference")
            columns.append([str(system.differences.get(name, "")) for name in names])
            sides.append("left")
    rows = list(zip(*columns, strict=True))
    lines = [tabulate(rows, headers, disable_numparse=True, colalign=sides if rows else None), ""]
    if any(system.differences for system in evaluation.systems):
        first = evaluation.systems[0].name
        lines.append(f"Differences are from {first}, with {CONFIDENCE}% bootstrap intervals. * excludes 0.")
    return "\n".join([*lines, evaluation.signature])
