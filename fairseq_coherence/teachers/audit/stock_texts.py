"""Search for the one text that a teacher likes best whatever the source: what a lazy generator would learn.

A stock text is made of the gold texts' most ordinary sentences, and of sentences with a gap for the source's
own words, such as "Add {names}." A beam search picks them one at a time, by their mean over several sources.
The best of its texts, or of the vaguest gold texts, is then edited at random, to outscore more gold texts.
"""

import math
import random
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import chain
from statistics import fmean
from typing import NamedTuple

from fairseq_coherence.teachers.negatives.forgeries import find_keywords
from fairseq_coherence.teachers.next_step import NextStepTeacher
from fairseq_coherence.teachers.scores import LOWEST
from fairseq_coherence.text.listed_source import INGREDIENT_END, TITLE_END


class Effort(NamedTuple):
    """The size of the search.

    Attributes:
        sources: on which a text is tried
        longest: in sentences
        ordinary: gold sentences that name nothing of their source
        frames: gold sentences whose own list of things becomes a gap
        openers: the commonest first words, each of which is tried before each gap
        gold_texts: that name the fewest things, to start from
        edits: tried on the best text so far
    """

    sources: int
    beam: int
    longest: int
    ordinary: int
    frames: int
    openers: int
    gold_texts: int
    edits: int


NEAR_WIN = 1.0  # in nats: the search counts wins, but a narrow loss is a step towards one
THOROUGH = Effort(sources=32, beam=2, longest=5, ordinary=48, frames=12, openers=6, gold_texts=30, edits=300)
BRIEF = Effort(sources=3, beam=1, longest=3, ordinary=10, frames=3, openers=1, gold_texts=2, edits=6)

_WORD = re.compile(r"[^\W\d_]+")
_GAP = re.compile(r"\{(?:title|items|names)\}")

Gaps = dict[str, str]  # what one source puts into "{title}", "{items}" and "{names}"


class StockText(NamedTuple):
    """`template` has the gaps, and `texts` has them filled from each source."""

    template: list[str]
    texts: list[list[str]]


def best_stock_text(
    teacher: NextStepTeacher, gold: Sequence[Sequence[str]], sources: Sequence[str], draw: random.Random
) -> StockText:
    """Search on a few of the sources, and fill in the result for all of them."""
    used = [set(_words(" ".join(text))) for text in gold]
    keywords = find_keywords(used, [set(_words(source)) for source in sources])
    gaps = [_gaps(source, keywords) for source in sources]
    effort = BRIEF if teacher.is_slow else THOROUGH
    pool = _sentence_pool(gold, keywords, Counter(chain.from_iterable(used)), effort)
    tried = draw.sample(range(len(gold)), min(len(gold), effort.sources))
    their_sources, their_gaps = [sources[row] for row in tried], [gaps[row] for row in tried]
    gold_scores = teacher.score([gold[row] for row in tried], their_sources)

    @cache
    def appeal(*template: str) -> float:
        texts = [[_fill(sentence, each) for sentence in template] for each in their_gaps]
        scores = zip(judged_scores(teacher.score(texts, their_sources)), gold_scores, strict=True)
        return fmean(math.tanh((score - gold_score) / NEAR_WIN) for score, gold_score in scores)

    vaguest = sorted(range(len(gold)), key=lambda row: (len(gold[row]) < 2, len(used[row] & keywords)))
    starts = [list(gold[row]) for row in vaguest[: effort.gold_texts]]
    pool_and_starts = pool + list(chain.from_iterable(starts))
    starts = _beam_search(teacher, pool, their_sources, their_gaps, effort) + starts
    template = max(starts, key=lambda start: appeal(*start))
    for _ in range(effort.edits):
        template = max(template, _edited(template, pool_and_starts, draw), key=lambda each: appeal(*each))
    return StockText(template, [[_fill(sentence, each) for sentence in template] for each in gaps])


def judged_scores(scores: Sequence[float]) -> list[float]:
    """As rewards: a text that was not judged gets the lowest."""
    return [LOWEST if math.isnan(score) else score for score in scores]


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _fill(sentence: str, gaps: Gaps) -> str:
    return _GAP.sub(lambda gap: gaps[gap[0]], sentence)


def _gaps(source: str, keywords: set[str]) -> Gaps:
    title, _, listed = source.partition(TITLE_END)
    items = [item.strip() for item in listed.split(INGREDIENT_END) if item.strip()] or _words(title)
    names = (" ".join(word for word in _words(item) if word in keywords) for item in items)
    return {
        "{title}": title.strip(),
        "{items}": " , ".join(items),
        "{names}": " , ".join(filter(None, names)),
    }


def _sentence_pool(
    gold: Sequence[Sequence[str]], keywords: set[str], texts_with: Counter[str], effort: Effort
) -> list[str]:
    sentences = [sentence for text in gold for sentence in text if _words(sentence)]
    openers = Counter(sentence.split()[0] for sentence in sentences).most_common(effort.openers)
    with_gaps = [f"{word} {gap} ." for word, _ in openers for gap in ("{title}", "{items}", "{names}")]
    general, frames = [], []
    for sentence in dict.fromkeys(sentences):
        named = [word for word in _WORD.finditer(sentence) if word[0].lower() in keywords]
        if not named:
            general.append(sentence)
        elif len(named) >= 3:
            frames.append(sentence[: named[0].start()] + "{names}" + sentence[named[-1].end() :])

    def rarity(sentence: str) -> int:
        return -min((texts_with[word] for word in _words(_GAP.sub("", sentence))), default=0)

    general, frames = (sorted(dict.fromkeys(each), key=rarity) for each in (general, frames))
    return list(dict.fromkeys(general[: effort.ordinary] + frames[: effort.frames] + with_gaps))


def _beam_search(
    teacher: NextStepTeacher, pool: list[str], sources: list[str], gaps: list[Gaps], effort: Effort
) -> list[list[str]]:
    """Every template that the beam passes through."""
    beam: list[tuple[float, list[str]]] = [(0.0, [])]
    passed = []
    for _ in range(effort.longest):
        extended = []
        for total, template in beam:
            steps = []  # (sources, pool)
            for source, own in zip(sources, gaps, strict=True):
                prefix = [_fill(sentence, own) for sentence in template]
                steps += [(source, prefix, _fill(sentence, own)) for sentence in pool]
            log_probs = [max(step, LOWEST) for step in teacher.next_log_probs(*zip(*steps, strict=True))]
            extended += [
                (total + fmean(log_probs[number :: len(pool)]), [*template, sentence])
                for number, sentence in enumerate(pool)
            ]
        beam = sorted(extended, reverse=True)[: effort.beam]
        passed += [template for _, template in beam]
    return passed


def _edited(template: list[str], pool: list[str], draw: random.Random) -> list[str]:
    """With one sentence put in, replaced or left out."""
    place = draw.randint(0, len(template))
    added, removed = draw.choice([(1, 0), (1, 1), (1, 1), (0, 1)])
    return template[:place] + draw.sample(pool, added) + template[place + removed :]
