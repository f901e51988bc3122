"""Greedy decoding, sampling and beam search, against enumeration and the full pass."""

import itertools
import math
import re
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.pretended_device import PretendedDevice
from fairseq_coherence.sampling import draw_words
from fairseq_coherence.tree.slots.beam import BeamSearch, normalised_score
from fairseq_coherence.tree.slots.constraints import AllWords, AnyWords, Template
from fairseq_coherence.tree.slots.single_path import Greedy, Sampler, single_path
from fairseq_coherence.tree.structure import END, GAP, UNKNOWN
from fairseq_coherence.tree.vocabulary import OutputVocabulary
from tests.tree.small_trees import (
    VARIANTS,
    all_sentences,
    all_trees,
    decode,
    dense_log_probs,
    network,
    tree_log_probs,
)

SOURCES = [[4, 5, 6], [8], [7, 7, 3, 5, 4, 6], [6, 5]]


def greedy(net):
    return lambda rules, vocabulary: single_path(rules, Greedy(vocabulary), net.options.end_head)


def sampling(net, **cuts):
    seeds = itertools.count()
    return lambda rules, words: single_path(rules, Sampler(words, next(seeds), **cuts), net.options.end_head)


def beam(width, nbest=1, length_penalty=1.0):
    return lambda rules, vocabulary: BeamSearch(rules, vocabulary, width, nbest, length_penalty).run()


@pytest.mark.parametrize("variant", VARIANTS)
def test_cached_decoding_equals_the_full_pass_and_a_batch_its_rows(variant):
    net, settings = network(variant), {"temperature": 0.8}
    rules = [AnyWords(limit, limit - 3) for limit in (9, 4, 20, 5)]
    for search, shortlist in [(greedy(net), 1), (beam(3, 3), 3)]:
        together = decode(net, SOURCES, rules, search, shortlist, **settings)
        for source, rule, found in zip(SOURCES, rules, together, strict=True):
            expected = tree_log_probs(net, source, [hypothesis.tree for hypothesis in found], **settings)
            assert [hypothesis.score for hypothesis in found] == pytest.approx(expected, abs=1e-3)
            (alone,) = decode(net, [source], [rule], search, shortlist, **settings)
            assert [h.tree for h in alone] == [h.tree for h in found]


@pytest.mark.parametrize(
    ("variant", "threshold"), [("lstm", 0.5), ("transformer-head", 0.6), ("level-parallel", 0.7)]
)
def test_greedy_closes_at_the_threshold_or_takes_the_best_word(variant, threshold):
    closings = Counter()
    for seed in range(4):
        net = network(variant, seed=seed)
        with torch.no_grad():
            net.output_bias[END] -= 1.3
        found = decode(net, SOURCES, [AnyWords(12)] * 4, greedy(net), 1, end_threshold=threshold)
        for source, (best,) in zip(SOURCES, found, strict=True):
            words = 0
            rows = dense_log_probs(net, source, [best.tree], threshold=threshold)[0]
            for action, row in zip(best.tree.actions, rows, strict=True):
                closes = row[END].exp() > 0.5 if net.options.end_head else row.argmax() == END
                assert action == (END if closes or words == 12 else 1 + row[1:].argmax())
                words += action != END
                closings[bool(closes)] += 1
    assert closings[True] and closings[False]


CASES = {
    "free": (AnyWords(3, 1), all_sentences([3, 4, 5], 3, 1)),
    "bag": (AllWords([4, 5, 5, 3]), set(itertools.permutations([4, 5, 5, 3]))),
    "template": (
        Template([GAP, 4, GAP], OutputVocabulary(6), 3),
        [s for s in all_sentences([4, 5], 3) if 4 in s],
    ),
}


@pytest.mark.parametrize("variant", ["lstm", "transformer-head", "level-parallel"])
@pytest.mark.parametrize(("case", "length_penalty"), [("free", 1), ("free", 0), ("bag", 1), ("template", 2)])
def test_a_wide_beam_lists_the_best_tree_of_each_sentence(variant, case, length_penalty):
    net, (rules, sentences) = network(variant, vocabulary=6), CASES[case]
    trees = [tree for sentence in sentences for tree in all_trees(sentence)]
    best = {}
    for tree, score in zip(trees, tree_log_probs(net, [4, 5], trees), strict=True):
        sentence = tuple(tree.read())
        best[sentence] = max(best.get(sentence, -math.inf), score / (len(sentence) + 1) ** length_penalty)
    (found,) = decode(net, [[4, 5]], [rules], beam(2000, 5, length_penalty), 2000)
    assert [tuple(h.tree.read()) for h in found] == sorted(best, key=best.get, reverse=True)[:5]
    assert [normalised_score(h, length_penalty) for h in found] == pytest.approx(
        sorted(best.values())[:-6:-1], abs=1e-4
    )


@pytest.mark.parametrize("length_penalty", [0, 1])
def test_a_narrow_beam_keeps_what_a_literal_one_keeps(length_penalty):
    net, rules, width, kept = network("transformer"), AnyWords(6, 4), 3, []

    class Watched(BeamSearch):
        def _settled(self, beam, trees):
            kept.append([hypothesis.tree for hypothesis in beam])
            return False

    decode(
        net, SOURCES[:1], [rules], lambda r, words: Watched(r, words, width, 1, length_penalty).run(), width
    )
    trees = [rules.start()]
    for expected in kept:
        grown = [tree.close() for tree in trees if rules.options(tree).close and tree.open_count > 1]
        grown += [tree.place(word) for tree in trees for word in range(3, 9) if tree.word_count < 6]
        scores = tree_log_probs(net, SOURCES[0], grown)
        ranks = {
            tree: -score / (tree.word_count + 1) ** length_penalty
            for tree, score in zip(grown, scores, strict=True)
        }
        trees = sorted(grown, key=ranks.get)[:width]
        assert trees == expected
    assert len(kept) > 8


@pytest.mark.parametrize("variant", ["lstm", "transformer-head", "level-parallel"])
def test_samples_follow_the_policy(variant):
    net, count, settings = network(variant, vocabulary=5), 2000, {"temperature": 1.5}
    found = decode(net, [[4]] * count, [AnyWords(3)] * count, sampling(net), None, **settings)
    drawn = Counter(hypothesis.tree.actions for (hypothesis,) in found)
    trees = [tree for sentence in all_sentences([3, 4], 2) for tree in all_trees(sentence)]
    for tree, log_prob in zip(trees, tree_log_probs(net, [4], trees, **settings), strict=True):
        expected = count * math.exp(log_prob)
        assert abs(drawn[tree.actions] - expected) < 4 * math.sqrt(expected) + 1


@pytest.mark.parametrize(
    ("cuts", "expected"),
    [
        ({"top_k": 2}, [0, 5, 0, 3]),
        ({"top_p": 0.85}, [0, 5, 1.5, 3]),
        ({"top_k": 3, "top_p": 0.6}, [0, 5, 0, 3]),
    ],
)
def test_top_k_and_top_p_on_the_host_and_on_the_device(cuts, expected):
    log_probs, expected = np.log([0.05, 0.5, 0.15, 0.3]), np.array(expected)
    sampler = Sampler(OutputVocabulary(4), 0, **cuts)
    drawn = np.bincount([sampler.pick(log_probs) for _ in range(2000)], minlength=4)
    assert drawn / 2000 == pytest.approx(expected / expected.sum(), abs=0.035)
    assert drawn[0] == 0
    for placed in (False, True):
        with PretendedDevice() as device:
            inputs = torch.tensor(log_probs).float().repeat(1000, 1), torch.arange(1000) / 1000
            words, masses = draw_words(
                *(device.place(inputs) if placed else inputs), sampler.top_k, sampler.top_p
            )
        assert words.bincount(minlength=4) / 1000 == pytest.approx(expected / expected.sum(), abs=0.002)
        assert masses.exp() == pytest.approx([expected.sum() / 10] * 1000)


@pytest.mark.parametrize("variant", ["lstm", "transformer-head"])
@pytest.mark.parametrize("cuts", [{"top_k": 1}, {"top_p": 0.01}])
def test_the_narrowest_cut_is_greedy(variant, cuts):
    net, rules = network(variant), [AnyWords(8, 3)] * 4
    drawn, best = (
        decode(net, SOURCES, rules, sampling(net, **cuts), None),
        decode(net, SOURCES, rules, greedy(net), 1),
    )
    assert [h.tree for (h,) in drawn] == [h.tree for (h,) in best]


NETWORKS = {variant: network(variant) for variant in ("lstm", "transformer-head", "level-parallel")}
WORD = st.integers(3, 10)  # 9 and 10 are typed words, which the networks do not know


def outputs(variant, rules, vocabulary=None):
    net = NETWORKS[variant]
    for search, shortlist in [
        (greedy(net), 1),
        (sampling(net), None),
        (sampling(net, top_k=2), None),
        (beam(2, 2), 2),
    ]:
        for hypothesis in decode(net, [[4, 10]], [rules], search, shortlist, vocabulary)[0]:
            assert hypothesis.tree.open_count == 0
            yield hypothesis.tree.read()


@given(st.sampled_from(list(NETWORKS)), st.lists(WORD, max_size=7))
@settings(max_examples=25)
def test_every_search_uses_the_whole_bag(variant, bag):
    assert {tuple(sorted(words)) for words in outputs(variant, AllWords(bag))} == {tuple(sorted(bag))}


@given(
    st.sampled_from(list(NETWORKS)),
    st.lists(WORD | st.just(GAP), max_size=6),
    st.integers(0, 3),
    st.booleans(),
)
@settings(max_examples=40)
def test_every_search_fits_the_template(variant, items, room, subwords):
    vocabulary = OutputVocabulary(9, np.arange(9) < 8 if subwords else None)
    limit = len(items) - items.count(GAP) + room
    gap = "(8[4-8]*)?" if subwords else "[4-8]*"  # 3 is <unk>
    pattern = "".join(gap if item == GAP else f"{item:x}" for item in items)
    for words in outputs(variant, Template(items, vocabulary, limit, 1), vocabulary):
        assert re.fullmatch(pattern, "".join(f"{word:x}" for word in words)) and len(words) <= limit


@pytest.mark.parametrize("bias", [-50.0, 50.0, math.nan])
def test_a_policy_that_never_or_always_closes_still_finishes(bias):
    net = network("level-parallel")
    with torch.no_grad():
        net.end_head.bias.fill_(bias)
    template = Template([GAP, 4, GAP, 5], OutputVocabulary(9), 15)
    for search, shortlist in [(greedy(net), 1), (sampling(net), None), (beam(3), 3)]:
        free, filled = (
            found[0].tree
            for found in decode(net, SOURCES[:2], [AnyWords(15, 1), template], search, shortlist)
        )
        assert free.open_count == filled.open_count == 0 and filled.read()[-1] == 5
        if bias == 50:  # it takes what it owes, and nothing else
            assert (free.word_count, filled.read()) == (1, [4, 5])
        if bias == -50 and shortlist != 3:
            assert free.word_count == filled.word_count == 15


def test_level_parallel_takes_one_pass_for_each_level():
    net = network("level-parallel")
    for (found,) in decode(net, SOURCES, [AllWords([4, 5, 6, 7, 8] * 3)] * 4, sampling(net), None):
        assert found.passes == found.tree.shape().depth + 1


@pytest.mark.parametrize("variant", ["lstm", "transformer-head"])
def test_a_typed_word_competes_with_the_free_words_as_the_unknown_word(variant):
    net, count, typed = network(variant, vocabulary=6), 800, 9
    with torch.no_grad():
        net.output_bias[END] = -50
        if net.end_head:
            net.end_head.bias.fill_(-50)
    rules = [Template([GAP, typed], OutputVocabulary(6), 2)] * count
    found = decode(net, [[4]] * count, rules, sampling(net), None, temperature=3.0)
    roots = Counter(hypothesis.tree.actions[0] for (hypothesis,) in found)
    expected = dense_log_probs(net, [4], all_trees([4]), temperature=3.0)[0, 0, UNKNOWN:].softmax(0)
    assert [roots[word] / count for word in (typed, 4, 5)] == pytest.approx(expected.tolist(), abs=0.06)


def test_no_gap_is_filled_with_the_unknown_word(monkeypatch):
    net = network("transformer-head")
    with torch.no_grad():
        net.output_bias[UNKNOWN] = 9
    monkeypatch.setitem(NETWORKS, "unknown", net)
    assert all(UNKNOWN in words for words in outputs("unknown", AnyWords(5, 3)))
    for rules in (AnyWords(5, 3, unknown=False), Template([GAP, 10, GAP], OutputVocabulary(9), 5, 3)):
        assert all(UNKNOWN not in words and len(words) >= 3 for words in outputs("unknown", rules))


@pytest.mark.parametrize("variant", ["lstm", "level-parallel"])
def test_unknown_words_of_a_bag_take_one_place_in_the_beam(variant):
    """A bag of different unknown words is decoded as if they were one, whatever else is in the batch."""
    net, bag = NETWORKS[variant], [4, 5, 9, 10, 11]
    typed, _ = decode(net, [bag, [6] * 9], [AllWords(bag), AllWords([6] * 9)], beam(4, 4), 4)
    (plain,) = decode(net, [bag], [AllWords([4, 5, 3, 3, 3])], beam(4, 4), 4)
    assert [[3 if word > 8 else word for word in h.tree.read()] for h in typed] == [
        h.tree.read() for h in plain
    ]
    assert len(typed) == 4 and all(
        [word for word in h.tree.actions if word > 8] == [9, 10, 11] for h in typed
    )


@pytest.mark.parametrize("variant", ["lstm", "lstm-sentence", "transformer", "level-parallel"])
def test_another_device_finds_the_same_trees_and_is_read_once_a_pass(variant):
    vocabulary = OutputVocabulary(9, np.arange(9) < 6)
    rules = [AnyWords(9, 3), Template([GAP, 10, GAP, 4], vocabulary, 7), AllWords([4, 9, 9]), AnyWords(5)]
    for search, shortlist in [
        (greedy, 1),
        (lambda net: sampling(net, top_p=0.9), None),
        (lambda _: beam(3), 3),
    ]:
        net = network(variant)
        expected = decode(net, SOURCES, rules, search(net), shortlist, vocabulary)
        with PretendedDevice() as device:
            found = decode(device.place(net), SOURCES, rules, search(net), shortlist, vocabulary)
        assert [h.tree for (h,) in found] == [h.tree for (h,) in expected]
        assert [h.score for (h,) in found] == pytest.approx([h.score for (h,) in expected], abs=1e-4)
        if shortlist != 3:  # a beam goes on after its best tree is finished
            assert device.to_host.total() == max(h.passes for (h,) in found) + 2 * (
                variant == "lstm-sentence"
            )
