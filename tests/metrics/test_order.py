import itertools
import math
import random
from collections import Counter

import pytest

from fairseq_coherence.metrics.kendall import kendall_tau
from fairseq_coherence.metrics.word_order import WordOrder


def literal_pairs(text, common):
    words = {word for sentence in text for word in sentence if word.isalpha() and word not in common}
    first = {word: min(n for n, sentence in enumerate(text) if word in sentence) for word in words}
    return {(a, b) for a in words for b in words if first[a] < first[b]}


def test_word_order_equals_its_definition():
    rng = random.Random(0)
    words = [".", "2", "x-y", *map("".join, itertools.product("abcdefg", repeat=2))]

    def text():
        return [rng.choices(words, range(len(words), 0, -1), k=6) for _ in range(rng.randrange(8))]

    ours, gold = [text() for _ in range(40)], [text() for _ in range(40)]
    counts = Counter(word for text in gold for sentence in text for word in sentence)
    common = {word for word, _ in Counter(dict(sorted(counts.items()))).most_common(20)}
    pairs = [(literal_pairs(h, common), literal_pairs(r, common)) for h, r in zip(ours, gold, strict=True)]
    same = sum(len(h & r) for h, r in pairs)
    opposite = sum((b, a) in r for h, r in pairs for a, b in h)
    found = WordOrder(gold).statistics(ours)
    assert same and opposite
    assert found["order_f1"].value == pytest.approx(200 * same / sum(len(h) + len(r) for h, r in pairs))
    assert found["inverted"].value == pytest.approx(100 * opposite / (same + opposite))


@pytest.mark.parametrize("gold", ["abcd", "abab", "aaab"])
def test_kendall_tau_takes_the_best_matching_of_copies(gold):
    best = {}
    for places in itertools.permutations(range(4)):
        tau = sum(1 if a < b else -1 for a, b in itertools.combinations(places, 2)) / 6
        order = "".join(gold[place] for place in places)
        best[order] = max(tau, best.get(order, -1))
    assert {order: kendall_tau(order, gold) for order in best} == pytest.approx(best)
    assert math.isnan(kendall_tau("a", "a"))
