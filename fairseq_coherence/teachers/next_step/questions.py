"""Draw what the next-step teacher must tell from gold texts: distractor sentences, and corrupted copies."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

from fairseq_coherence.teachers.corruptions import CORRUPTIONS
from fairseq_coherence.teachers.next_step.inputs import Example, Prefix, PrefixTree, Sentence, Source

CANDIDATES = 8  # after each prefix
LATER = 4  # at most so many of them are the text's later sentences
GARBLED = 2  # sentences of each text
SOURCE_DROPOUT = 0.1  # so that a teacher also works when it is given no source
# A text gets one copy of a kind from each row. Those that are hardest to notice come most often.
COPIES = [
    ["neighbours_swapped"],
    ["neighbours_swapped", "step_missing"],
    ["foreign_step", "unrelated"] * 5 + ["shuffled", "truncated"] * 2 + ["step_repeated", "looping"],
]


@dataclass
class Questions:
    """One batch. The first five lists have an entry for each prefix of each gold text.

    Attributes:
        candidates: the true next sentence, then `later` of the text's later ones, then other distractors
        first_foreign: where among them the other texts' sentences start
        ends: whether the text ends there; if so, every candidate is a distractor
        copies: the prefixes and sentences of each corrupted copy, and the number of its gold text
    """

    tree: PrefixTree = field(default_factory=PrefixTree)
    prefixes: list[Prefix] = field(default_factory=list)
    candidates: list[list[int]] = field(default_factory=list)
    later: list[int] = field(default_factory=list)
    first_foreign: list[int] = field(default_factory=list)
    ends: list[bool] = field(default_factory=list)
    copies: list[tuple[list[Prefix], list[int], int]] = field(default_factory=list)


def ask(examples: Sequence[Example], no_source: Source, draw: random.Random) -> Questions:
    """Draw the distractors and corrupted copies. `no_source` takes the place of some of the sources."""
    questions = Questions()
    tree = questions.tree
    texts = [[tree.number(sentence) for sentence in example.sentences] for example in examples]
    foreign = range(len(tree.sentences))
    for row, (example, text) in enumerate(zip(examples, texts, strict=True)):
        source = no_source if draw.random() < SOURCE_DROPOUT else example.source
        other = texts[row - 1]
        generated = [tree.number(sentence) for sentence in example.generated]
        # Some sentences are garbled in their own places, and one comes again in other words after it.
        places = draw.sample(range(len(text)), min(len(text), GARBLED))
        garbled = {place: tree.number(_garble(example, place, examples[row - 1], draw)) for place in places}
        chosen = places[0]
        reworded = tree.number(_reword(example.sentences[chosen], example.sentences, draw))
        for place in range(len(text) + 1):
            later = text[place + 2 :]
            later = text[place + 1 : place + 2] + draw.sample(later, min(len(later), LATER - 1))
            row_candidates = text[place : place + 1] + later
            if place:
                row_candidates.append(draw.choice(text[:place]))
            if place in garbled or place > chosen:
                row_candidates.append(garbled.get(place, reworded))
            row_candidates += generated[place : place + 1]
            questions.first_foreign.append(len(row_candidates))
            row_candidates += draw.choices(foreign, k=max(0, CANDIDATES - len(row_candidates)))
            questions.candidates.append(row_candidates[:CANDIDATES])
            questions.later.append(len(later))
            questions.ends.append(place == len(text))
        questions.prefixes += tree.add(source, text)
        copies = [CORRUPTIONS[draw.choice(kinds)](text, other, draw) for kinds in COPIES]
        if source.items == () and other in copies:  # with no source, another text is as good as this one
            copies.remove(other)
        for copy in [*copies, generated]:
            if copy and copy != text:
                questions.copies.append((tree.add(source, copy), copy, row))
    return questions


def _splice(*parts: tuple[Sentence, int, int | None]) -> Sentence:
    """A sentence made of these spans of others."""
    words = tuple(word for sentence, start, stop in parts for word in sentence.words[start:stop])
    stems = tuple(stem for sentence, start, stop in parts for stem in sentence.stems[start:stop])
    return Sentence(words, stems)


def _garble(example: Example, place: int, other_example: Example, draw: random.Random) -> Sentence:
    """A sentence with a generator's faults: a used item named again, a phrase twice, or a foreign ending."""
    sentence, other = example.sentences[place], draw.choice(other_example.sentences)
    if sentence.text:  # a frozen encoder would have to embed each new sentence
        return other
    fault = draw.random()
    if fault < 0.5:
        listed = {stem for item in example.source.items for stem in item.stems}
        used = draw.choice([sentence, draw.choice(example.sentences[: place + 1])])
        slots, fillers = (
            [at for at, stem in enumerate(each.stems) if stem in listed] for each in (sentence, used)
        )
        if slots and fillers:
            slot, filler = draw.choice(slots), draw.choice(fillers)
            if sentence.stems[slot] != used.stems[filler]:
                return _splice((sentence, 0, slot), (used, filler, filler + 1), (sentence, slot + 1, None))
    cut = draw.randint(1, len(sentence.words))
    if fault < 0.8:
        return _splice((sentence, 0, cut), (sentence, max(0, cut - draw.randint(2, 5)), None))
    return _splice((sentence, 0, (cut + 1) // 2), (other, len(other.words) // 3, None))


def _reword(sentence: Sentence, own: Sequence[Sentence], draw: random.Random) -> Sentence:
    """Most of the sentence, with another opening or ending."""
    if sentence.text:
        return sentence
    other, kept = draw.choice(own), (2 * len(sentence.words) + 2) // 3
    if draw.random() < 0.5:
        return _splice((other, 0, draw.randint(0, 2)), (sentence, -kept, None))
    return _splice((sentence, 0, kept), (other, len(other.words) - draw.randint(0, 3), None))
