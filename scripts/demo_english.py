"""Show the ready teacher at work on prose that it has never seen. With no network, say what is left out."""

import random

from tabulate import tabulate

from fairseq_coherence import load
from fairseq_coherence.teachers.ready.base_models import MissingBaseModel

PARAGRAPH = [
    "A storm closed the only road to the island on Monday night.",
    "By morning, about two hundred visitors were stranded there.",
    "The school opened its hall, and neighbours brought them blankets and soup.",
    "Engineers finally reopened the road on Thursday.",
    "Several of the visitors have since promised to return in the summer.",
]
# The same paragraph, as a careless model might write it.
FAULTY = [
    PARAGRAPH[0],
    PARAGRAPH[1],
    "Whisk the egg whites until they form stiff peaks.",
    PARAGRAPH[2],
    "Some two hundred tourists could not get off the island.",
    "The road was never closed.",
]


def main() -> None:
    print("== The ready teacher, with no training ==\n")
    try:
        teacher = load("english")
    except MissingBaseModel as error:
        print(f"Left out of this demo: scoring and sorting English prose, because {error}\n")
        return
    titles = ["A sound paragraph", "A faulty one"]
    for title, score in zip(titles, teacher.score_sentences([PARAGRAPH, FAULTY]), strict=True):
        reasons = {finding.sentence: finding.reason for finding in score.findings}
        rows = [(place + 1, text, reasons.get(place, "")) for place, (text, _) in enumerate(score.sentences)]
        print(tabulate(rows, ["", f"{title}, which scores {score.reward:+.1f}", "Finding"]), end="\n\n")

    shuffled = random.Random(3).sample(PARAGRAPH, len(PARAGRAPH))
    columns = {"Shuffled": shuffled, "Sorted by the teacher": teacher.sort(shuffled)}
    print(tabulate(list(zip(*columns.values(), strict=True)), list(columns), maxcolwidths=52), end="\n\n")


if __name__ == "__main__":
    main()
