"""The ready teacher's processor time on answers: python -m benchmarks.teacher_time DATA [--peer CHECKOUT]

The peer is another version of this project, such as a folder that `git worktree add` made.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from fairseq_coherence.files.text import read_lines

TIMED = """
import json, sys, time
from fairseq_coherence import load
teacher = load("english")
answers, prompts = json.load(sys.stdin)
teacher.score(["This warms it up. So does this."])
began = time.process_time()
scores = teacher.score_sentences(answers, prompts)
print(time.process_time() - began, sum(len(score.sentences) for score in scores))
"""


def seconds_and_sentences(checkout: Path, rows: list[dict[str, str]]) -> tuple[float, int]:
    given = json.dumps([[row["answer"] for row in rows], [row["prompt"] for row in rows]])
    settings = os.environ | {"PYTHONPATH": str(checkout.resolve()), "OMP_NUM_THREADS": "1"}
    printed = subprocess.check_output(
        [sys.executable, "-c", TIMED], input=given, text=True, cwd=checkout, env=settings
    )
    seconds, sentences = printed.split()
    return float(seconds), int(sentences)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer", type=Path)
    parser.add_argument("--every", type=int, default=21, help="take one answer in so many (%(default)s)")
    args = parser.parse_args()
    rows = list(map(json.loads, read_lines(args.data / "answers/vicuna_bench.jsonl.xz")))[:: args.every]
    ours, sentences = seconds_and_sentences(Path(__file__).parents[1], rows)
    print(f"{len(rows)} answers: {ours:.0f} s, {sentences / ours:.1f} sentences a second")
    if args.peer:
        theirs, _ = seconds_and_sentences(args.peer, rows)
        print(f"the peer: {theirs:.0f} s. The ratio is {ours / theirs:.2f}.")


if __name__ == "__main__":
    main()
