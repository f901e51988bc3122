"""The ready teacher on kinds of text that it never saw.

    python -m benchmarks.unseen_texts answers
    python -m benchmarks.unseen_texts stories DATA/stories/test.jsonl [--count N]

The answers are model-written, in a chat model's style. Each is spoiled in three ways.
"""

import argparse
import json
import random
from collections import Counter
from itertools import islice
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from fairseq_coherence import load
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.metrics.kendall import kendall_tau
from fairseq_coherence.teachers.negatives.texts import CORRUPTIONS

ANSWERS = Path(__file__).with_name(
    "chat_answers.txt"
)  # a prompt, a tab, and the answer with \n for line breaks
SPOILINGS = ("shuffled", "neighbours_swapped", "foreign_step")


def spoiled_answers(teacher: Any) -> None:
    prompts, answers = zip(*(line.split("\t") for line in read_lines(ANSWERS)), strict=True)
    texts = [teacher.split(answer.replace("\\n", "\n")) for answer in answers]
    draw = random.Random(1)
    wins: Counter[str] = Counter()
    for row, (prompt, text) in enumerate(zip(prompts, texts, strict=True)):
        spoiled = [CORRUPTIONS[kind](text, texts[row - 1], draw) for kind in SPOILINGS]
        original, *scores = teacher.score_sentences([text, *spoiled], prompt)
        print(f"{original.reward:+.2f}  {prompt}")
        for kind, score in zip(SPOILINGS, scores, strict=True):
            weakest, _ = min(score.sentences, key=lambda step: step[1])
            wins[kind] += original.reward > score.reward
            wins["the foreign sentence is the weakest"] += weakest not in text
            print(f"    {score.reward:+.2f}  {kind}; weakest: {weakest}")
    print(f"Of {len(texts)} answers: {dict(wins)}")


def sorted_stories(teacher: Any, path: Path, count: int) -> None:
    stories = [json.loads(line)["sentences"] for line in islice(read_lines(path), count)]
    taus = [kendall_tau(teacher.sort(story), story) for story in stories]  # `sort` ignores the given order
    error = stdev(taus) / len(taus) ** 0.5
    print(f"{len(taus)} stories: tau {fmean(taus):.3f}, standard error {error:.3f}, {taus.count(1)} exact")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", choices=["answers", "stories"])
    parser.add_argument("path", nargs="?", type=Path)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--teacher", default="english")
    args = parser.parse_args()
    if args.texts == "answers":
        spoiled_answers(load(args.teacher))
    elif args.path:
        sorted_stories(load(args.teacher), args.path, args.count)
    else:
        parser.error("stories needs a file")


if __name__ == "__main__":
    main()
