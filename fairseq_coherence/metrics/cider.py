"""CIDEr-D (Vedantam et al. 2015) from 0 to 10, with pycocoevalcap's values."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from fairseq_coherence.metrics import ngrams
from fairseq_coherence.metrics.ngrams import Tokens

ORDER = 4
CAPTION_SIGMA, CAPTION_WORDS = 6.0, 10  # the published width, and the length of the texts that it is for
_DOCUMENTS_AT_ONCE = 2000


def sigma_for(mean_words: float) -> float:
    """A length penalty that is as wide for references of this length as the published one is for captions."""
    return float(round(CAPTION_SIGMA * max(1.0, mean_words / CAPTION_WORDS)))


class CiderD:
    """A scorer with the document frequencies of `references`. `sigma` is the length penalty's width.

    By default that follows their mean length.
    """

    def __init__(self, references: Iterable[Tokens], sigma: float | None = None) -> None:
        if sigma is not None and not sigma > 0:
            raise ValueError(f"CIDEr-D's sigma must be above 0, not {sigma}")
        self.documents = 0
        vocabulary = ngrams.new_vocabulary()
        chunks = []
        remaining = iter(references)
        while texts := list(itertools.islice(remaining, _DOCUMENTS_AT_ONCE)):
            self.documents += len(texts)
            ids, lengths = ngrams.flatten(texts, vocabulary)
            chunks.append((ids.astype(np.uint32), lengths))
        if not self.documents:
            raise ValueError("CIDEr-D needs at least one reference for its document frequencies")
        self.sigma = sigma or sigma_for(sum(int(lengths.sum()) for _, lengths in chunks) / self.documents)
        self._vocabulary = dict(vocabulary)
        self._tables = [_frequency_table(chunks, order) for order in range(1, ORDER + 1)]

    def score(self, hypothesis: Tokens, reference: Tokens) -> float:
        return float(self.score_batch([hypothesis], [reference])[0])

    def score_batch(self, hypotheses: Sequence[Tokens], references: Sequence[Tokens]) -> np.ndarray:
        """`score` of each pair: (pairs,)."""
        ngrams.check_paired(hypotheses, references)
        pairs = len(hypotheses)
        ids, lengths = self._flatten([*hypotheses, *references])
        similarity = np.zeros(pairs)
        for table, counts in zip(self._tables, ngrams.count_pairs(ids, lengths, ORDER), strict=True):
            hashes, log_frequencies = table
            found = np.searchsorted(hashes, counts.hashes)
            idf = math.log(self.documents) - log_frequencies[found] * (hashes[found] == counts.hashes)
            ours, gold = counts.in_hypothesis * idf, counts.in_reference * idf
            clipped = np.bincount(counts.pair, np.minimum(ours, gold) * gold, pairs)
            norms = np.sqrt(
                np.bincount(counts.pair, ours**2, pairs) * np.bincount(counts.pair, gold**2, pairs)
            )
            similarity += clipped / np.where(norms > 0, norms, 1)
        bigrams = np.maximum(lengths - 1, 0)  # pycocoevalcap's measure of length
        penalty = np.exp(-0.5 * ((bigrams[:pairs] - bigrams[pairs:]) / self.sigma) ** 2)
        return 10 * similarity / ORDER * penalty

    def _flatten(self, texts: Sequence[Tokens]) -> tuple[np.ndarray, np.ndarray]:
        """Number the tokens as the tables do. Tokens that no document had stay distinct."""
        local = ngrams.new_vocabulary()
        ids, lengths = ngrams.flatten(texts, local)
        known = self._vocabulary
        renumbered = [known.get(token, len(known) + number) for token, number in local.items()]
        return np.array(renumbered, dtype=np.uint64)[ids.astype(np.int64)], lengths


def _frequency_table(
    chunks: Sequence[tuple[np.ndarray, np.ndarray]], order: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sorted hashes, and the log of the number of documents with each. One order at a time saves memory."""
    parts = []
    for ids, lengths in chunks:
        *_, (hashes, text) = ngrams.hashed_ngrams(ids, lengths, order)
        sorting, starts = ngrams.group(hashes, text, len(lengths))
        parts.append(hashes[sorting[starts]])
    hashes = np.concatenate(parts)
    del parts
    hashes.sort()
    # Most n-grams are in one document, and weigh the same as one that is in none.
    repeated, repeats = np.unique(hashes[1:][hashes[1:] == hashes[:-1]], return_counts=True)
    # The last entry is above every hash, so that a search always lands in the table.
    return np.append(repeated, np.uint64(2**64 - 1)), np.append(np.log(repeats + 1.0), 0.0)
