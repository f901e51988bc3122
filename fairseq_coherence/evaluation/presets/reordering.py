"""Word reordering: BLEU, F1 between the bags of words, and exact match."""

from collections import Counter
from collections.abc import Sequence

from fairseq_coherence.evaluation.presets.base import BleuPreset
from fairseq_coherence.evaluation.systems import System
from fairseq_coherence.metrics.corpus_bleu import segment_statistics
from fairseq_coherence.metrics.statistics import Statistic, mean
from fairseq_coherence.metrics.unknown_words import mask_hypothesis


def bag_f1(hypothesis: Sequence[str], reference: Sequence[str]) -> float:
    """From 0 to 1. A repeated word counts as often as both texts have it."""
    words = len(hypothesis) + len(reference)
    return 2 * (Counter(hypothesis) & Counter(reference)).total() / words if words else 1.0


class ReorderingPreset(BleuPreset):
    scores = ("bleu", "f1", "exact_match")
    accepts = ("tokenize", "lowercase")

    def measure(self, system: System) -> dict[str, Statistic]:
        texts = [mask_hypothesis(text) for text in system.texts]
        pairs = self.word_pairs(texts)
        return {
            "bleu": segment_statistics(self.bleu, texts, self.references),
            "f1": mean([bag_f1(ours, gold) for ours, gold in pairs], 100),
            "exact_match": mean([ours == gold for ours, gold in pairs], 100),
        }
