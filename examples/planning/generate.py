"""Write a synthetic task whose answer is hard to write from left to right, and easy in another order.

FOLDER gets {train,valid,test}.src with the questions, .tgt with the answers, and .best with the answers'
words in the easy order. A held-out question occurs nowhere else.
"""

import argparse
import random
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

NODES, ARMS, ARM_EDGES = 20, 3, 4
PLACES, MODULUS = 10, 3
STEPS = (0, 0, 1, 2)  # uneven, since a network is slow to notice a sum of even ones
HELD_OUT = {"valid": 200, "test": 500}


class Example(NamedTuple):
    question: list[str]
    answer: list[str]
    best_order: Sequence[int]  # positions in the answer


def stars(draw: random.Random) -> Example:
    """The path from a star's centre to the end of one arm (Bachmann and Nagarajan 2024).

    Forwards, the first step needs the whole arm. Backwards from the goal, each step needs one edge.
    """
    centre, *others = map(str, draw.sample(range(NODES), 1 + ARMS * ARM_EDGES))
    arms = [[centre, *others[arm::ARMS]] for arm in range(ARMS)]
    edges = [f"{start}>{end}" for arm in arms for start, end in pairwise(arm)]
    draw.shuffle(edges)
    path = arms[0]
    return Example([*edges, f"from{centre}", f"to{path[-1]}"], path, range(len(path))[::-1])


def nested(draw: random.Random) -> Example:
    """The value of each level of an expression such as 1 + (2 - (0 + 1)), whose innermost level is last."""
    terms = [(draw.choice("+++-"), draw.choice(STEPS)) for _ in range(PLACES - 1)]
    innermost = draw.randrange(MODULUS)
    values = [innermost]
    for sign, number in reversed(terms):
        values.insert(0, (number + values[0] if sign == "+" else number - values[0]) % MODULUS)
    question = [*(f"{number}{sign}" for sign, number in terms), str(innermost)]
    return Example(question, _with_places(values), range(PLACES)[::-1])


def ripples(draw: random.Random) -> Example:
    """One place holds a number. Every other adds its step to the neighbour that is nearer to that place."""
    steps = [draw.choice(STEPS) for _ in range(PLACES)]
    start = draw.randrange(PLACES)
    values = [sum(steps[min(at, start) : max(at, start) + 1]) % MODULUS for at in range(PLACES)]
    question = [f"={step}" if at == start else f"+{step}" for at, step in enumerate(steps)]
    return Example(question, _with_places(values), [*range(start, -1, -1), *range(start + 1, PLACES)])


def _with_places(digits: Sequence[int]) -> list[str]:
    """A tree splits a span at a word's leftmost occurrence, so a bare digit could not name a later one."""
    return [f"{place}{digit}" for place, digit in zip(ascii_lowercase, digits, strict=False)]


TASKS: dict[str, Callable[[random.Random], Example]] = {
    task.__name__: task for task in (stars, nested, ripples)
}


def draw_splits(task: str, count: int, seed: int) -> dict[str, list[Example]]:
    draw = random.Random(seed)
    held_out: set[tuple[str, ...]] = set()
    splits: dict[str, list[Example]] = {}
    for split, size in {**HELD_OUT, "train": count}.items():
        examples = splits[split] = []
        while len(examples) < size:
            example = TASKS[task](draw)
            if tuple(example.question) not in held_out:
                examples.append(example)
            if split != "train":
                held_out.add(tuple(example.question))
    return splits


def write_split(stem: Path, examples: Sequence[Example]) -> None:
    files = {
        ".src": [example.question for example in examples],
        ".tgt": [example.answer for example in examples],
        ".best": [[example.answer[at] for at in example.best_order] for example in examples],
    }
    for suffix, lines in files.items():
        stem.with_suffix(suffix).write_text("".join(" ".join(words) + "\n" for words in lines), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--count", type=int, default=100_000, help="training examples (100,000)")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    if args.count < 1:
        parser.error("--count must be 1 or more")
    args.folder.mkdir(parents=True, exist_ok=True)
    for split, examples in draw_splits(args.task, args.count, args.seed).items():
        write_split(args.folder / split, examples)


if __name__ == "__main__":
    main()
