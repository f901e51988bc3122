"""Wrong sentences and texts that look right: what a generator finds when it is trained to please a teacher.

Each is spliced from one batch's own words, so none needs a language's grammar or a domain's vocabulary.
"""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TypeVar

from fairseq_coherence.teachers.word_ids import UNKNOWN, Example, Sentence

Word = tuple[int, int]  # its id, and its stem
Key = TypeVar("Key")

JOINERS = 3  # a batch's commonest words, among which are the comma and "and"
STOCK_DRAWS = (3, 10, 30)  # a stock text takes the most ordinary of so many sentences for each of its places


def find_keywords(used: Sequence[set[Key]], listed: Sequence[set[Key]]) -> set[Key]:
    """The words that texts use because their sources list them: "butter", but not "and" or "cup".

    Args:
        used: the words of each text
        listed: those of its source
    """
    texts_with, sources_with = (Counter(chain.from_iterable(side)) for side in (used, listed))
    both = Counter(word for ours, theirs in zip(used, listed, strict=True) for word in ours & theirs)
    return {
        word for word, count in both.items() if 3 * count >= max(2 * texts_with[word], sources_with[word])
    }


class Forger:
    """Makes forgeries for the examples of one batch."""

    def __init__(self, examples: Sequence[Example], draw: random.Random) -> None:
        self.examples, self.draw = examples, draw
        self.words = [word for example in examples for each in example.sentences for word in _words(each)]
        self.joiners = [word for word, _ in Counter(self.words).most_common(JOINERS)]
        used = [{stem for each in example.sentences for stem in each.stems} for example in examples]
        listed = [{stem for item in example.source.items for stem in item.stems} for example in examples]
        self.keywords = find_keywords(used, listed)
        # Each sentence with its place in its text, from 0 to 1.
        placed = [
            (sentence, (place + 0.5) / len(example.sentences))
            for example in examples
            for place, sentence in enumerate(example.sentences)
        ]
        self.general = [(each, place) for each, place in placed if self.keywords.isdisjoint(each.stems)]
        self.listing = [each for each, _ in placed if len(self._slots(each)) >= 3]
        # In how many texts a sentence's rarest word stands, its keywords aside.
        texts_with = Counter(chain.from_iterable(used))
        self._ordinariness = {
            each: min((texts_with[stem] for stem in each.stems if stem not in self.keywords), default=0)
            for each, _ in placed
        }

    def garbled(self, example: Example, place: int) -> Sentence:
        """The text's sentence at `place` with one of a generator's faults, or another text's in its stead."""
        sentence = example.sentences[place]
        foreign = self.draw.choice(self.draw.choice(self.examples).sentences)
        if sentence.text:  # a frozen encoder would have to embed each new sentence
            return foreign
        words, fault = _words(sentence), self.draw.random()
        if fault < 0.45 and (changed := self._with_wrong_keyword(example, place)):
            return changed
        if 0.45 <= fault < 0.6 and len(example.sentences) > 2:
            return self._run_on(example.sentences)
        if 0.6 <= fault < 0.7:
            return self._with_junk(words)
        cut = self.draw.randint(1, len(words))
        if self.draw.random() < 0.6:  # a phrase twice
            return _sentence(words[:cut] + words[max(0, cut - self.draw.randint(2, 5)) :])
        return _sentence(words[: (cut + 1) // 2] + _words(foreign)[len(foreign.words) // 3 :])

    def reworded(self, sentence: Sentence, own: Sequence[Sentence]) -> Sentence:
        """Most of the sentence, with the opening or the ending of another of its text's."""
        if sentence.text:
            return sentence
        words, other = _words(sentence), _words(self.draw.choice(own))
        kept = (2 * len(words) + 2) // 3
        if self.draw.random() < 0.5:
            return _sentence(other[: self.draw.randint(0, 2)] + words[-kept:])
        return _sentence(words[:kept] + other[len(other) - self.draw.randint(0, 3) :])

    def transplanted(self, example: Example, place: int) -> Sentence:
        """Another text's sentence, about the things that this text's sentence at `place` is about."""
        host = self.draw.choice(self.draw.choice(self.examples).sentences)
        own = example.sentences[place]
        fillers = [_words(own)[slot] for slot in self._slots(own)] or self._listed_keywords(example)
        if host.text or not fillers:
            return host
        words = _words(host)
        for number, slot in enumerate(self._slots(host)):
            words[slot] = fillers[number % len(fillers)]
        return _sentence(words)

    def stock_text(self, example: Example) -> list[Sentence]:
        """Sentences that would suit any source, among which one may list this source, and one name it."""
        draw = self.draw
        if not (self.general and example.source.items):
            return []
        draws = draw.choice(STOCK_DRAWS)
        drawn = dict.fromkeys(
            max(draw.choices(self.general, k=draws), key=lambda each: self._ordinariness[each[0]])
            for _ in range(draw.randint(1, 4))
        )
        text = [sentence for sentence, _ in sorted(drawn, key=lambda each: each[1])]
        if example.source.head.text:
            return text
        if self.listing and draw.random() < 0.8:
            text.insert(min(draw.choice([0, 0, 1, 2]), len(text)), self._list_of_items(example))
        if draw.random() < 0.3:
            text.append(_sentence(_words(draw.choice(text))[:1] + _words(example.source.head)))
        return text

    def _slots(self, sentence: Sentence) -> list[int]:
        return [place for place, stem in enumerate(sentence.stems) if stem in self.keywords]

    def _listed_keywords(self, example: Example) -> list[Word]:
        return [word for item in example.source.items for word in _words(item) if word[1] in self.keywords]

    def _with_wrong_keyword(self, example: Example, place: int) -> Sentence | None:
        """A thing is named twice in the sentence, or again after its use, or where another belongs."""
        sentence, draw = example.sentences[place], self.draw
        donor = draw.choice([sentence, draw.choice(example.sentences[: place + 1])])
        fillers = [_words(donor)[slot] for slot in self._slots(donor)]
        if draw.random() < 0.3:
            fillers = self._listed_keywords(example)
        if not (fillers and (slots := self._slots(sentence))):
            return None
        words, filler = _words(sentence), draw.choice(fillers)
        slot = draw.choice(slots) if draw.random() < 0.8 else len(words) - 1
        if words[slot][1] == filler[1]:
            return None
        words[slot] = filler
        return _sentence(words)

    def _run_on(self, sentences: Sequence[Sentence]) -> Sentence:
        """Three or more sentences, in any order, as one."""
        parts = self.draw.sample(sentences, self.draw.randint(3, min(6, len(sentences))))
        return _sentence(self._joined(map(_words, parts)))

    def _with_junk(self, words: list[Word]) -> Sentence:
        draw, count = self.draw, self.draw.randint(4, 24)
        junk = draw.choices(self.words, k=count) if draw.random() < 0.7 else [(UNKNOWN, UNKNOWN)] * count
        return _sentence(words[: draw.randint(0, len(words))] + junk)

    def _list_of_items(self, example: Example) -> Sentence:
        """Another text's sentence, with all of this source's items where that one listed its own."""
        host = max(self.draw.choices(self.listing, k=3), key=self._ordinariness.__getitem__)
        items = list(map(_words, example.source.items))
        if self.draw.random() < 0.7:  # by their names alone
            items = [[word for word in item if word[1] in self.keywords] or item[-1:] for item in items]
        slots, words = self._slots(host), _words(host)
        if self.draw.random() < 0.3:  # with nothing but a verb
            return _sentence(words[:1] + self._joined(items))
        return _sentence(words[: slots[0]] + self._joined(items) + words[slots[-1] + 1 :])

    def _joined(self, parts: Iterable[list[Word]]) -> list[Word]:
        joiner = self.draw.choice([self.joiners[0], self.draw.choice(self.joiners)])
        return [word for part in parts for word in (joiner, *part)][1:]


def _words(sentence: Sentence) -> list[Word]:
    return list(zip(sentence.words, sentence.stems, strict=True))


def _sentence(words: Sequence[Word]) -> Sentence:
    ids, stems = zip(*words, strict=True)
    return Sentence(ids, stems)
