"""What the next-step network reads: sentences, sources, and a tree of the prefixes to be continued."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain

import numpy as np
import torch
from torch import Tensor

from fairseq_coherence.devices import to_device
from fairseq_coherence.teachers.word_ids import Sentence, Source

END = -1  # in place of a sentence's number

Prefix = tuple[int, int]  # its number of sentences, and its place among the prefixes of that length


class PrefixTree:
    """Numbers the sentences, sources and prefixes of a batch, so that each is encoded once."""

    def __init__(self) -> None:
        self.sentences: dict[Sentence, int] = {}
        self.sources: dict[Source, int] = {}
        # For each length from 1, the place of the prefix that extends (a shorter one's place, a sentence).
        self.levels: list[dict[tuple[int, int], int]] = []

    def number(self, sentence: Sentence) -> int:
        return self.sentences.setdefault(sentence, len(self.sentences))

    def add(self, source: Source, numbers: Iterable[int]) -> list[Prefix]:
        """Every prefix of a text, from the empty one to the whole. `numbers` are its sentences'."""
        self.number(source.head)
        place = self.sources.setdefault(source, len(self.sources))
        path = [(0, place)]
        for length, number in enumerate(numbers, start=1):
            if length > len(self.levels):
                self.levels.append({})
            level = self.levels[length - 1]
            place = level.setdefault((place, number), len(level))
            path.append((length, place))
        return path

    def rows(self, prefixes: Iterable[Prefix]) -> list[int]:
        """Where these prefixes stand when all are listed from short to long. Add nothing afterwards."""
        starts = [0, *accumulate(map(len, self.levels), initial=len(self.sources))]
        return [starts[length] + place for length, place in prefixes]


@dataclass
class Inputs:
    """A batch's sentences and sources as tensors. Stems are renumbered from 0, which is padding.

    Attributes:
        words, stems: (words,), the sentences end to end
        repeated: (words,), whether the word's stem has come before in its sentence
        lengths: (sentences,)
        heads: (sources,), a sentence number
        item_stems: (sources, items, words)
        item_words, item_places: (words of all items,), and where each stands in the flattened `item_stems`
    """

    texts: list[str]
    words: Tensor
    stems: Tensor
    repeated: Tensor
    lengths: Tensor
    heads: Tensor
    item_words: Tensor
    item_places: Tensor
    item_stems: Tensor
    stem_count: int

    @classmethod
    def of(cls, tree: PrefixTree, device: torch.device) -> "Inputs":
        sentences, sources = list(tree.sentences), list(tree.sources)
        items = [item for source in sources for item in source.items]
        counts = np.array([len(source.items) for source in sources])
        item_lengths = np.zeros((len(sources), max(1, counts.max())), np.int64)
        item_lengths[np.arange(item_lengths.shape[1]) < counts[:, None]] = [len(item.words) for item in items]
        filled = np.arange(max(1, item_lengths.max())) < item_lengths[:, :, None]

        words = _joined(sentence.words for sentence in sentences)
        every_stem = _joined([[-1], *(sentence.stems for sentence in chain(sentences, items))])
        distinct, renumbered = np.unique(every_stem, return_inverse=True)
        item_stems = np.zeros(filled.shape, np.int64)
        item_stems[filled] = renumbered[1 + len(words) :]
        stems, lengths = renumbered[1 : 1 + len(words)], np.array([len(each.words) for each in sentences])
        repeated = np.ones(len(words), bool)
        stem_in_sentence = np.arange(len(sentences)).repeat(lengths) * len(distinct) + stems
        repeated[np.unique(stem_in_sentence, return_index=True)[1]] = False
        arrays = {
            "words": words,
            "stems": stems,
            "repeated": repeated,
            "lengths": lengths,
            "heads": np.array([tree.sentences[source.head] for source in sources]),
            "item_words": _joined(item.words for item in items),
            "item_places": np.flatnonzero(filled),
            "item_stems": item_stems,
        }
        tensors = {name: to_device(array, device) for name, array in arrays.items()}
        return cls(texts=[sentence.text for sentence in sentences], stem_count=len(distinct), **tensors)

    @cached_property
    def sentence_of_word(self) -> Tensor:
        """(words,): the number of each word's sentence."""
        return torch.repeat_interleave(self.lengths, output_size=len(self.words))

    def words_of(self, sentences: Tensor) -> tuple[Tensor, Tensor]:
        """For each word of `sentences`, end to end: its row among them, and its place in `words`."""
        lengths = self.lengths[sentences]
        rows = torch.repeat_interleave(lengths)
        shift = (self.lengths.cumsum(0) - self.lengths)[sentences] - (lengths.cumsum(0) - lengths)
        return rows, shift.index_select(0, rows) + torch.arange(len(rows), device=rows.device)


def _joined(rows: Iterable[Iterable[int]]) -> np.ndarray:
    return np.fromiter(chain.from_iterable(rows), np.int64)
