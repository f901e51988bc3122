"""sacrebleu's corpus scores, as statistics for each segment."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.metrics.helpers import extract_all_word_ngrams

from fairseq_coherence.metrics.statistics import Statistic

# sacrebleu has no public way to the statistics of each segment. Its own bootstrap uses these same methods.


def segment_statistics(
    metric: BLEU | CHRF, hypotheses: Sequence[str], references: Sequence[str]
) -> Statistic:
    return _statistic(metric, metric._extract_corpus_statistics(hypotheses, [references]))


def brevity_penalty(metric: BLEU, bleu: Statistic) -> Statistic:
    return Statistic(bleu.rows, lambda total: metric._compute_score_from_stats(total.tolist()).bp)


def pooled_bleu(metric: BLEU, hypotheses: Sequence[str], references: Sequence[str]) -> Statistic:
    """BLEU in which every reference is a reference of every hypothesis."""
    order = metric.max_ngram_order
    most: Counter[tuple[str, ...]] = Counter()
    lengths = set()
    for reference in references:
        counts, length = extract_all_word_ngrams(metric._preprocess_segment(reference), 1, order)
        lengths.add(length)
        for ngram, count in counts.items():
            most[ngram] = max(most[ngram], count)
    pool = {"ref_ngrams": most, "ref_lens": sorted(lengths)}
    rows = [metric._compute_segment_statistics(metric._preprocess_segment(text), pool) for text in hypotheses]
    return _statistic(metric, rows)


def _statistic(metric: BLEU | CHRF, rows: Sequence[Sequence[int]]) -> Statistic:
    return Statistic(
        np.array(rows, dtype=float), lambda total: metric._compute_score_from_stats(total.tolist()).score
    )
