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
INTRUDER = "Whisk the egg whites until they form stiff peaks."


def main() -> None:
    print("== The ready teacher, with no training ==\n")
    try:
        teacher = load("english")
    except MissingBaseModel as error:
        print(f"Left out of this demo: scoring and sorting English prose, because {error}\n")
        return
    shuffled = random.Random(3).sample(PARAGRAPH, len(PARAGRAPH))
    spoiled = [*PARAGRAPH[:3], INTRUDER, *PARAGRAPH[3:]]
    whole, mixed, intruded = teacher.score_sentences([PARAGRAPH, shuffled, spoiled])
    print(f"A paragraph scores {whole.reward:+.1f}, and {mixed.reward:+.1f} when it is shuffled.\n")
    columns = {"Shuffled": shuffled, "Sorted by the teacher": teacher.sort(shuffled)}
    print(tabulate(list(zip(*columns.values(), strict=True)), list(columns), maxcolwidths=52), end="\n\n")

    lowest = min(step for _, step in intruded.sentences)
    rows = [(text, f"{step:+.1f}" + " <- lowest" * (step == lowest)) for text, step in intruded.sentences]
    print(
        tabulate(rows, ["With a sentence from a recipe put in", "Score"], disable_numparse=True), end="\n\n"
    )


if __name__ == "__main__":
    main()
