"""Print the JSON of `fairseq-coherence evaluate`, from standard input, as a Markdown table.

Systems named ROW and ROW@SEED share a row, which shows their mean and standard deviation.
"""

import argparse
import json
import statistics
import sys
from typing import Any

_OVERLAPS = {"bleu1": "B1", "bleu4": "B4", "rouge_l": "R-L"}
HEADINGS = {
    **{
        kind + name: mark + short
        for kind, mark in (("", ""), ("action_", "A"), ("state_", "SC"))
        for name, short in _OVERLAPS.items()
    },
    "order_f1": "Order F1",
    "inverted": "Inverted",
    "length_ratio": "Length",
    "repeated_sentences": "Repeats",
    "ingredient_coverage": "Coverage",
    "extra_ingredients": "Extra",
    "novel": "Novel",
    "unique": "Unique",
    "bleu": "BLEU",
    "bp": "BP",
    "chrf": "chrF",
    "ribes": "RIBES",
    "f1": "F1",
    "kendall_tau": "Kendall's tau",
    "exact_match": "Exact match",
    "position_accuracy": "Position accuracy",
    "mean_length": "Words",
    "passes": "Passes",
    "mean_span": "Span",
}
_TWO_DECIMALS = {"length_ratio", "extra_ingredients", "bp", "mean_span", "kendall_tau"}


def markdown(systems: list[dict[str, Any]]) -> str:
    rows: dict[str, list[dict[str, float]]] = {}
    for system in systems:
        rows.setdefault(system["name"].partition("@")[0], []).append(system["scores"])
    columns = [name for name in HEADINGS if any(name in system["scores"] for system in systems)]
    lines = [f"| Row | {' | '.join(HEADINGS[name] for name in columns)} |", f"|---|{'--:|' * len(columns)}"]
    for row, seeds in rows.items():
        lines.append(f"| `{row}` | {' | '.join(_cell(name, seeds) for name in columns)} |")
    return "\n".join(lines)


def _cell(name: str, seeds: list[dict[str, float]]) -> str:
    values, digits = [scores[name] for scores in seeds if name in scores], 1 + (name in _TWO_DECIMALS)
    if not values:
        return ""
    spread = f" ±{statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{digits}f}{spread}"


def compact(text: str) -> str:
    """The same JSON to four decimals, with one system a line."""
    scores = json.loads(text, parse_float=lambda number: round(float(number), 4))
    systems = ",\n".join(map(json.dumps, scores.pop("systems")))
    return f'{{"systems": [\n{systems}\n], {json.dumps(scores)[1:]}'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--best", metavar="SCORE", help="print only the name of the system that leads in it")
    parser.add_argument("--compact", action="store_true", help="print shorter JSON instead")
    args, text = parser.parse_args(), sys.stdin.read()
    if not text:
        sys.exit("error: no scores on standard input")
    systems = json.loads(text)["systems"]
    if args.best:
        print(max(systems, key=lambda system: system["scores"][args.best])["name"])
    else:
        print(compact(text) if args.compact else markdown(systems))


if __name__ == "__main__":
    main()
