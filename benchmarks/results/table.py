"""Print the JSON of `fairseq-coherence evaluate` as a Markdown table, one system a row."""

import json
import sys
from pathlib import Path

SHORT = {"bleu1": "B1", "bleu4": "B4", "rouge_l": "R-L"}
HEADINGS = {
    **{
        kind + name: mark + short
        for kind, mark in (("", ""), ("action_", "A"), ("state_", "SC"))
        for name, short in SHORT.items()
    },
    "length_ratio": "Length",
    "repeated_sentences": "Repeats",
    "ingredient_coverage": "Coverage",
    "extra_ingredients": "Extra",
}

systems = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))["systems"]
print(f"| Row | {' | '.join(HEADINGS.values())} |\n|---|{'--:|' * len(HEADINGS)}")
for system in systems:
    digits = {"length_ratio": 2, "extra_ingredients": 2}
    cells = [f"{system['scores'][name]:.{digits.get(name, 1)}f}" for name in HEADINGS]
    print(f"| `{system['name']}` | {' | '.join(cells)} |")
