"""`--gap-order in_turn`: cached decoding, with its cues, against one pass over the finished trees."""

import math

import pytest
import torch

from fairseq_coherence.decoding.tree_searches import LevelSearch, search_for
from fairseq_coherence.errors import UserError
from fairseq_coherence.tree.decoding import Distribution, Request
from fairseq_coherence.tree.imitation import Imitation
from fairseq_coherence.tree.insertion.growth import CachedDecoder
from fairseq_coherence.tree.insertion.level import ActionModel
from fairseq_coherence.tree.insertion.likelihood import action_log_probs
from fairseq_coherence.tree.insertion.rollin import complete_by_policy
from fairseq_coherence.tree.insertion.trees import UNPLACED
from fairseq_coherence.tree.insertion.turns import Turns
from fairseq_coherence.tree.oracles import find_oracle
from fairseq_coherence.tree.structure import GAP
from fairseq_coherence.tree.vocabulary import OutputVocabulary
from tests.tree.insertion.test_insertion import (
    PIECES,
    SOURCE,
    allowed_rows,
    as_trees,
    decode,
    log_probs_of,
    network,
    seeds,
)
from tests.tree.small_trees import batch

CASES = {
    "three gaps": (Request(4, 0, [GAP, 4, GAP, 5, GAP], unknown=False), None),
    "a least length": (Request(5, 5, [5, GAP, 4, 77, GAP], unknown=False), None),
    "one gap": (Request(3, 0, [4, GAP]), None),
    "sentencepiece": (Request(3, 0, [GAP, 4, GAP]), "left"),
    "@@": (Request(3, 0, [GAP, 6, GAP]), "right"),
}


def in_turn(**settings):
    net = network(**settings)
    net.gaps_in_turn = True
    return net


def overall_levels(row):
    trees = as_trees([row])
    return tuple((Turns.of(trees) or trees).levels[0, :-1].tolist())


def test_a_gap_starts_when_the_one_before_it_has_closed():
    # Gaps of depth 2, 0 and 1. Their cues come at levels 3 and 4.
    row = [4, 4, 5, 5, 5, 4], [1, 2, 0, 0, 0, 1], [False, False, True, False, True, False, True]
    assert overall_levels(row) == (1, 2, 0, 0, 0, 5)


@torch.no_grad()
def test_a_gap_sees_all_of_the_gaps_before_it_and_none_after():
    def first_and_last(net, words):
        trees = as_trees([(words, [1, 2, 0, 1], [False, False, True, False, True])])
        log_probs = action_log_probs(
            ActionModel([net], Distribution()), [net.encode(batch([SOURCE]))], trees
        )[0]
        return log_probs[:2].sum().item(), log_probs[3, 0].item()

    net = in_turn()
    first, last = first_and_last(net, [4, 4, 5, 4])
    assert first_and_last(net, [4, 4, 5, 5])[0] == pytest.approx(first, abs=1e-6)
    assert first_and_last(net, [4, 5, 5, 4])[1] != pytest.approx(last, abs=1e-3)
    together = [first_and_last(network(), words)[1] for words in ([4, 4, 5, 4], [4, 5, 5, 4])]
    assert together[0] == pytest.approx(together[1], abs=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_a_wide_beam_finds_every_sentence_with_its_best_tree(case):
    request, side = CASES[case]
    net, best = in_turn(symbols=PIECES.get(side)), {}
    rows = allowed_rows(request, net.options.vocabulary, side)
    for (words, _, _), score in zip(rows, log_probs_of([net], rows), strict=True):
        best[tuple(words)] = max(best.get(tuple(words), -math.inf), score)
    [found] = decode([net], [request], beam=(200, 200, 1.0))
    assert {tuple(tree.words): tree.score for tree in found} == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize("end_bias", [-9, 0, 9])
@pytest.mark.parametrize("case", CASES)
def test_every_output_obeys_its_request_and_has_its_tree_s_score(case, end_bias):
    request, side = CASES[case]
    net = in_turn(symbols=PIECES.get(side), end_bias=end_bias)
    rows = allowed_rows(request, net.options.vocabulary, side)
    scores = {
        (tuple(row[0]), overall_levels(row)): score
        for row, score in zip(rows, log_probs_of([net], rows), strict=True)
    }
    found = decode([net], [request] * 40, seeds(40)) + decode([net], [request])
    for tree in found + decode([net], [request], beam=(2, 2, 1.0))[0]:
        assert tree.score == pytest.approx(scores[tuple(tree.words), tuple(tree.levels)], abs=1e-4)


@pytest.mark.parametrize("beam", [None, (3, 1, 1.0)])
def test_a_batch_equals_its_rows(beam):
    net = in_turn(end_bias=0)
    requests = [request for request, _ in CASES.values()] + [Request(9), Request(12, 0, [GAP, 4] * 4)]

    def outputs(some):
        found = decode([net], some, beam=beam)
        return [(tree.words, tree.levels) for trees in found for tree in (trees if beam else [trees])]

    assert outputs(requests) == [tree for request in requests for tree in outputs([request])]


@pytest.mark.parametrize("end_bias", [-1, 0.3, 9])
@torch.no_grad()
def test_the_passes_reported_are_the_passes_made(end_bias, monkeypatch):
    net, passes, read = in_turn(end_bias=end_bias), [], CachedDecoder.read
    monkeypatch.setattr(CachedDecoder, "read", lambda *arguments: passes.append(1) or read(*arguments))
    search = LevelSearch([net], OutputVocabulary(6), Distribution(), 1.0)
    for seed in range(10):
        passes.clear()
        [found] = search.sample(batch([SOURCE]), [Request(8, 0, [GAP, 4, GAP, 5, GAP])], [seed], -1, -1.0)
        assert found.passes == len(passes)


@torch.no_grad()
def test_the_roll_in_takes_the_likeliest_valid_word_of_each_gap_in_its_turn():
    net, gaps = in_turn(size=12), [False, False, True, True, False, False, True]
    words, encoded = [4, 5, 6, 7, 8, 9], net.encode(batch([SOURCE] * 2))
    start = as_trees(
        [(words, [UNPLACED, UNPLACED, 0, 0, UNPLACED, UNPLACED], gaps), ([4], [UNPLACED], [False, True])]
    )
    levels = complete_by_policy(net, encoded, start, Imitation(find_oracle("coaching"))).levels
    assert levels[1, :2].tolist() == [1, 0]
    taken = levels[0, :-1].tolist()
    for left in (0, 4):
        other = [*taken[:left], taken[left + 1], taken[left], *taken[left + 2 :]]
        log_probs = action_log_probs(
            ActionModel([net], Distribution()),
            [encoded],
            as_trees([(words, each, gaps) for each in (taken, other)]),
        )
        assert sorted(taken[left : left + 2]) == [1, 2]
        assert log_probs[0, taken.index(1, left), 0] > log_probs[1, other.index(1, left), 0]


def test_an_ensemble_has_one_gap_order():
    with pytest.raises(UserError, match="--gap-order"):
        search_for([in_turn(), network()])
