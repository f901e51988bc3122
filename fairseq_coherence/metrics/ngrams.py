"""Count the n-grams of a whole batch at once, as 64-bit hashes in numpy."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

Tokens = Sequence[Hashable]


def new_vocabulary() -> defaultdict[Hashable, int]:
    """Numbers each token the first time that it is looked up."""
    return defaultdict(itertools.count().__next__)


def flatten(texts: Sequence[Tokens], vocabulary: defaultdict[Hashable, int]) -> tuple[np.ndarray, np.ndarray]:
    """All the texts' token ids end to end, and each text's length."""
    lengths = np.fromiter(map(len, texts), dtype=np.int64, count=len(texts))
    tokens = itertools.chain.from_iterable(texts)
    return np.fromiter(map(vocabulary.__getitem__, tokens), np.uint64, int(lengths.sum())), lengths


def hashed_ngrams(
    ids: np.ndarray, lengths: np.ndarray, order: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For n from 1 to `order`: the hash of every n-gram, and the number of the text that it is in."""
    text = np.repeat(np.arange(len(lengths)), lengths)
    hashes = np.zeros(len(ids) + 1, dtype=np.uint64)
    for shift in range(order):
        hashes = _scramble(hashes[:-1] + ids[shift:])
        inside = text[: len(hashes)] == text[shift:]
        yield hashes[inside], text[shift:][inside]


def group(hashes: np.ndarray, rows: np.ndarray, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort equal (n-gram, row) items together: the sorting order, and where in it each group starts."""
    bits = np.uint64(row_count.bit_length())
    # The row takes the place of the lowest bits, so that one sort serves and leaves the hashes in order.
    keys = (hashes >> bits << bits) | rows.astype(np.uint64)
    order = np.argsort(keys)
    keys = keys[order]
    is_first = np.ones(len(keys), dtype=bool)
    is_first[1:] = keys[1:] != keys[:-1]
    return order, np.flatnonzero(is_first)


@dataclass(frozen=True)
class PairCounts:
    """One entry for each distinct n-gram of each (hypothesis, reference) pair."""

    hashes: np.ndarray
    pair: np.ndarray
    in_hypothesis: np.ndarray
    in_reference: np.ndarray


def count_pairs(ids: np.ndarray, lengths: np.ndarray, order: int) -> Iterator[PairCounts]:
    """The counts for n from 1 to `order`, of texts flattened as all hypotheses, then all references."""
    pairs = len(lengths) // 2
    for hashes, text in hashed_ngrams(ids, lengths, order):
        is_reference = text >= pairs
        pair = text - pairs * is_reference
        sorting, starts = group(hashes, pair, pairs)
        in_reference = np.add.reduceat(is_reference[sorting], starts, dtype=np.int64)
        in_both = np.diff(starts, append=len(sorting))
        first = sorting[starts]
        yield PairCounts(hashes[first], pair[first], in_both - in_reference, in_reference)


def check_paired(hypotheses: Sequence[Tokens], references: Sequence[Tokens]) -> None:
    if len(hypotheses) != len(references):
        raise ValueError(f"{len(hypotheses)} hypotheses but {len(references)} references")


def _scramble(values: np.ndarray) -> np.ndarray:
    """SplitMix64's mixing step."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
