"""Held-out texts of each kind, for choosing thresholds on `valid` rows and for reporting `test` rows."""

import random
from pathlib import Path
from typing import Any

from fairseq_coherence.text.splitting import split_text
from scripts.english import texts
from scripts.english.texts import Sound

GENRES = ("encyclopaedic", "narrative", "expository", "procedural", "news")
SOUND_TEXTS = {"valid": (11, 160, 39), "test": (16, 100, 60)}
RATED_SETS = ("summeval", "cohesentia", "ctrleval", "union_roc", "union_wp")


def answers(data: Path, split: str, model: str = "gpt35") -> list[Sound]:
    rows = texts.records(data / "answers/vicuna_bench.jsonl.xz")
    chosen = [row for row in rows if row["split"] == split and row["model"] == model]
    return [Sound(row["prompt"], split_text(row["answer"]), row["category"]) for row in chosen]


def sound(data: Path, split: str) -> dict[str, list[Sound]]:
    """Some paragraphs, stories and recipes, and all of GPT-3.5's answers."""
    paragraphs_of_a_genre, story_count, recipe_count = SOUND_TEXTS[split]
    draw = random.Random(1)
    paragraphs = [
        text for genre in GENRES for text in texts.prose(data, genre, split, paragraphs_of_a_genre, draw)
    ]
    stories = texts.records(data / f"stories/{split}.jsonl")[:story_count]
    recipes = texts.records(data / f"recipes/{split}.jsonl")[:recipe_count]
    return {
        "prose": [text._replace(source="") for text in paragraphs],
        "stories": [Sound("", row["sentences"], "stories") for row in stories],
        "recipes": [Sound("", split_text(row["instructions"]), "recipes") for row in recipes],
        "answers": answers(data, split),
    }


def rated(data: Path, split: str, limits: dict[str, int]) -> list[dict[str, Any]]:
    """Each row names its `set`. A set in `limits` gives that many texts, drawn in whole groups."""
    chosen = []
    for name in RATED_SETS:
        rows = [{**row, "set": name} for row in texts.records(data / f"ratings/{name}.jsonl")]
        groups: dict[Any, list[dict[str, Any]]] = {}
        for place, row in enumerate(rows):
            if row["split"] == split:
                groups.setdefault(row.get("group", place), []).append(row)
        shuffled = random.Random(1).sample(list(groups.values()), len(groups))
        chosen += [row for group in shuffled for row in group][: limits.get(name)]
    return chosen
