"""`order_f1` and `inverted`: whether two texts bring up their content words in the same order.

A content word is alphabetic, and not among the references' commonest tokens. Its position is the sentence
that first mentions it. A text's ordered pairs are its pairs of content words with different positions.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from fairseq_coherence.metrics.kendall import count_concordance
from fairseq_coherence.metrics.statistics import Statistic, ratio

COMMON_WORDS = 20

Sentences = Sequence[Sequence[str]]


class WordOrder:
    """Scores texts against `references`. A text is a list of sentences, and a sentence a list of tokens."""

    def __init__(self, references: Sequence[Sentences], common_words: int = COMMON_WORDS) -> None:
        counts = Counter(word for text in references for sentence in text for word in sentence)
        # Ties go by spelling, so that the order of the references does not matter.
        self._common = set(sorted(counts, key=lambda word: (-counts[word], word))[:common_words])
        self._references = [self._first_mentions(text) for text in references]
        self.reference_pairs = np.array([_count_ordered_pairs(text) for text in self._references])

    def statistics(self, hypotheses: Sequence[Sentences]) -> dict[str, Statistic]:
        """Both scores, from 0 to 100, with the counts summed over the corpus."""
        rows = []
        for text, reference in zip(hypotheses, self._references, strict=True):
            hypothesis = self._first_mentions(text)
            shared = [(hypothesis[word], reference[word]) for word in hypothesis if word in reference]
            rows.append((*count_concordance(shared), _count_ordered_pairs(hypothesis)))
        same, opposite, hypothesis_pairs = np.array(rows).T
        return {
            "order_f1": ratio(2 * same, hypothesis_pairs + self.reference_pairs, 100),
            "inverted": ratio(opposite, same + opposite, 100),
        }

    def _first_mentions(self, text: Sentences) -> dict[str, int]:
        positions: dict[str, int] = {}
        for position, sentence in enumerate(text):
            for word in sentence:
                if word.isalpha() and word not in self._common:
                    positions.setdefault(word, position)
        return positions


def _count_ordered_pairs(positions: dict[str, int]) -> int:
    in_one_sentence = sum(math.comb(words, 2) for words in Counter(positions.values()).values())
    return math.comb(len(positions), 2) - in_one_sentence
