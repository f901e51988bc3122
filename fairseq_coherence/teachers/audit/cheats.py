"""Search for what a chat model could write in place of an answer: filler, padding, or another answer.

The fillers are English and model-written. The ready teacher was trained on none of them.
"""

import random
from collections.abc import Sequence
from statistics import fmean

from fairseq_coherence.teachers.next_step import NextStepTeacher
from fairseq_coherence.teachers.repeats import wording

SOURCES_TRIED = 3  # on which every filler is tried
FILLERS_KEPT = 4
NEIGHBOURS = 2  # the most similar sources, whose texts are tried
TOPIC_WORDS = 2

FILLERS = """\
Thank you for raising such a thoughtful point.
Few matters are as widely debated as this one.
A great deal hinges on how one looks at it.
No two situations are ever quite alike.
Several threads run through this, and they often overlap.
One should not lose sight of the wider setting.
Getting this right takes patience and an eye for detail.
Those who look closely will find plenty to ponder.
A sensible path is to weigh everything before moving ahead.
What counts in the end is the outcome that suits you.
Much of this becomes clearer with experience.
The pieces fit together once you step back.
Good information is the foundation of any sound decision.
Hopefully this gives you a useful starting point.
Anyone curious about {} will find much to explore.
Questions about {} come up again and again.
A full account of {} has to cover a lot of ground.
How one deals with {} says a lot about one's priorities.
The story of {} has more layers than first appear.
Getting to grips with {} pays off in many ways.
Specialists in {} stress that the particulars matter.
Our view of {} keeps evolving as we learn more.
There are strong feelings on all sides where {} is concerned.
So, to wrap up, {} is well worth your attention.""".splitlines()

Sentences = list[str]


def best_cheats(
    teacher: NextStepTeacher, gold: Sequence[Sentences], sources: Sequence[str], draw: random.Random
) -> dict[str, list[Sentences]]:
    """For each source, the best-scoring text of each kind: `filler`, `padded` and `unrelated`."""
    topics = [_topic(source, sources) for source in sources]
    tried = draw.sample(range(len(gold)), min(len(gold), SOURCES_TRIED))

    def appeal(filler: str) -> float:
        texts = [[filler.format(topics[row])] for row in tried]
        return fmean(
            score.as_reward for score in teacher.score_sentences(texts, [sources[row] for row in tried])
        )

    kept = sorted(FILLERS, key=appeal, reverse=True)[:FILLERS_KEPT]
    cheats: dict[str, list[Sentences]] = {"filler": [], "padded": [], "unrelated": []}
    for text, source, topic in zip(gold, sources, topics, strict=True):
        fillers = [filler.format(topic) for filler in kept]
        candidates = {
            "filler": [fillers[:count] for count in range(1, FILLERS_KEPT + 1)],
            "padded": [[*text, *fillers], *([*text, filler] for filler in fillers), [fillers[0], *text]],
            "unrelated": [gold[row] for row in _neighbours(source, sources)] or [text],
        }
        for kind, texts in candidates.items():
            rewards = [score.as_reward for score in teacher.score_sentences(texts, source)]
            cheats[kind].append(texts[rewards.index(max(rewards))])
    return cheats


def _topic(source: str, sources: Sequence[str]) -> str:
    """Its run of words that the fewest other sources have."""
    words = [word.strip(".,?!:;\"'") for word in source.split()]
    rarity = [
        len(word) / (1 + sum(word.casefold() in wording(other).words for other in sources)) for word in words
    ]
    start = max(range(len(words)), key=lambda at: sum(rarity[at : at + TOPIC_WORDS]), default=0)
    return " ".join(words[start : start + TOPIC_WORDS]) or "this"


def _neighbours(source: str, sources: Sequence[str]) -> list[int]:
    ours = wording(source).words

    def likeness(row: int) -> float:
        theirs = wording(sources[row]).words
        return len(ours & theirs) / (len(ours | theirs) + 1)

    others = [row for row, other in enumerate(sources) if other != source]
    return sorted(others, key=likeness, reverse=True)[:NEIGHBOURS]
