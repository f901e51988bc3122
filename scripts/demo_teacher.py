"""Show the demo's teacher on held-out recipes: it sorts, finds a misplaced step, and improves texts.

Usage: python scripts/demo_teacher.py OUT_DIR, on a folder that demo-recipes.sh has filled.
It leaves the generator's texts there, in alone.txt, blocked.txt, guided.txt and rewarded.txt.
"""

import json
import random
import re
import sys
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate

from fairseq_coherence import load
from fairseq_coherence.files.text import read_lines

RECIPES_TRIED = 40
FEWEST_STEPS, MOST_STEPS = 4, 12


class Example(NamedTuple):
    source: str
    steps: list[str]


def print_table(source: str, **columns: list[str]) -> None:
    headers = [name.replace("_", " ").capitalize() for name in columns]
    rows = list(zip_longest(*columns.values(), fillvalue="")) or [[""] * len(columns)]
    print(
        source[:200], tabulate(rows, headers, maxcolwidths=52, disable_numparse=True), sep="\n\n", end="\n\n"
    )


def as_prose(sentences: list[str]) -> list[str]:
    """The generator writes lower-cased tokens."""
    return [re.sub(r" ([.,!?;])", r"\1", sentence).capitalize() for sentence in sentences]


def show_sorting(teacher: Any, examples: list[Example], draw: random.Random) -> None:
    shuffled = [draw.sample(example.steps, len(example.steps)) for example in examples]
    ordered = [teacher.sort(steps, it.source) for steps, it in zip(shuffled, examples, strict=True)]
    print("== The teacher sorts a shuffled recipe ==\n")
    print_table(examples[0].source, shuffled=shuffled[0], sorted=ordered[0])
    right = sum(steps == example.steps for steps, example in zip(ordered, examples, strict=True))
    print(f"It gets the whole order right in {right} of {len(examples)} held-out recipes.\n")


def show_misplaced_step(teacher: Any, examples: list[Example], draw: random.Random) -> None:
    texts, places = [], []
    for example in examples:
        steps = list(example.steps)
        old = draw.randrange(3, len(steps))
        places.append(draw.randrange(1, old - 1))
        steps.insert(places[-1], steps.pop(old))
        texts.append(steps)
    scores = teacher.score_sentences(texts, [example.source for example in examples])
    rewards = [[reward for _, reward in score.sentences] for score in scores]
    lowest = [each.index(min(each)) for each in rewards]
    print("== It points at a step that comes too early ==\n")
    marks = [
        f"{reward:+.1f}" + " <- lowest" * (index == lowest[0]) + " (the moved step)" * (index == places[0])
        for index, reward in enumerate(rewards[0])
    ]
    print_table(examples[0].source, step=texts[0], score=marks)
    right = sum(found == place for found, place in zip(lowest, places, strict=True))
    print(f"The moved step scores lowest in {right} of {len(examples)} held-out recipes.\n")


def decode(sources: list[str], out: Path) -> dict[str, list[str]]:
    """Blocking repeated n-grams is the cheap remedy for looping that needs no teacher."""
    writer = load(str(out / "generator/checkpoint_best.pt"))
    systems = {
        "alone": {},
        "blocked": {"no_repeat_ngram_size": 4},
        "guided": {"guide": str(out / "teacher/checkpoint_best.pt")},
    }
    texts = {
        name: writer.generate(sources, max_len_b=200, seed=1, **flags) for name, flags in systems.items()
    }
    texts["rewarded"] = load(str(out / "rewarded/checkpoint_last.pt")).generate(sources, max_len_b=200)
    for name, lines in texts.items():
        (out / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return texts


def show_reward(teacher: Any, sources: list[str], before: list[str], after: list[str]) -> None:
    gains = [
        new - old
        for old, new in zip(teacher.score(before, sources), teacher.score(after, sources), strict=True)
    ]
    typical = sorted(range(len(gains)), key=gains.__getitem__)[len(gains) * 3 // 4]
    print("== A generator, before and after training on the teacher's reward ==\n")
    old, new = (as_prose(teacher.split(texts[typical])) for texts in (before, after))
    old, new = (steps[:MOST_STEPS] + ["..."] * (len(steps) > MOST_STEPS) for steps in (old, new))
    print_table(sources[typical], before=old, after=new)
    print("By the teacher's score, a quarter of the held-out recipes gain more than this one.\n")


def main(out: Path) -> None:
    teacher, draw = load(str(out / "teacher/checkpoint_best.pt")), random.Random(1)
    recipes = map(json.loads, read_lines(out / "held-out.jsonl"))
    examples = [
        Example(
            f"{it['title']} | {'; '.join(it['ingredients'])}",
            teacher.split_as_typed(it["instructions"]),
        )
        for it in recipes
    ]
    if tried := [it for it in examples if FEWEST_STEPS <= len(it.steps) <= MOST_STEPS][:RECIPES_TRIED]:
        show_sorting(teacher, tried, draw)
        show_misplaced_step(teacher, tried[1:] + tried[:1], draw)
    else:
        print(f"No held-out recipe has {FEWEST_STEPS} to {MOST_STEPS} steps to sort.\n")
    sources = [example.source for example in examples]
    texts = decode(sources, out)
    show_reward(teacher, sources, texts["alone"], texts["rewarded"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
