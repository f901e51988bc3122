"""A teacher sorts stories: python -m benchmarks.sorting_stories DATA/stories/test.jsonl [--count N]"""

import argparse
import json
from itertools import islice
from pathlib import Path
from statistics import fmean, stdev

from fairseq_coherence import load
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.metrics.kendall import kendall_tau


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--teacher", default="english")
    args = parser.parse_args()
    teacher = load(args.teacher)
    stories = [json.loads(line)["sentences"] for line in islice(read_lines(args.path), args.count)]
    taus = [kendall_tau(teacher.sort(story), story) for story in stories]  # `sort` ignores the given order
    error = stdev(taus) / len(taus) ** 0.5
    print(f"{len(taus)} stories: tau {fmean(taus):.3f}, standard error {error:.3f}, {taus.count(1)} exact")


if __name__ == "__main__":
    main()
