"""`python -m benchmarks.infilling CHECKPOINT SENTENCES`: do sampled infills fit their templates?

Each of the first lines of SENTENCES gives a template: two of its words, drawn by seed, among three gaps.
"""

import argparse
import itertools
import random
import re
import statistics

from fairseq_coherence import load
from fairseq_coherence.files.text import read_lines


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.infilling", description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("sentences")
    parser.add_argument("--count", type=int, default=500)
    args = parser.parse_args()
    draw, kept = random.Random(1), []
    sentences = (words for words in map(str.split, read_lines(args.sentences)) if len(words) > 1)
    for words in itertools.islice(sentences, args.count):
        kept.append([words[position] for position in sorted(draw.sample(range(len(words)), 2))])
    templates = [f"___ {first} ___ {second} ___" for first, second in kept]
    patterns = ["((?:\\S+ )*)".join(["", *(re.escape(word + " ") for word in pair), ""]) for pair in kept]
    writer = load(args.checkpoint)
    for order in ("any", "fixed_first"):
        texts = writer.generate(templates, 128, sampling=True, sampling_topk=10, seed=1, template_order=order)
        matches = [re.fullmatch(pattern, text + " ") for pattern, text in zip(patterns, texts, strict=True)]
        gaps = [len(gap.split()) for match in matches if match for gap in match.groups()]
        print(
            f"{order}: {sum(map(bool, matches))} of {len(texts)} fit; "
            f"words in a gap: {min(gaps)} to {max(gaps)}, "
            f"mean {statistics.mean(gaps):.1f}, standard deviation {statistics.pstdev(gaps):.1f}"
        )
        for template, text in list(zip(templates, texts, strict=True))[:4]:
            print(f"  {template}  ->  {text}")


if __name__ == "__main__":
    main()
