import pytest
import torch

from fairseq_coherence.errors import UserError
from fairseq_coherence.tree.networks.ensemble import ensemble_of
from fairseq_coherence.tree.slots.beam import BeamSearch
from fairseq_coherence.tree.slots.constraints import AnyWords
from fairseq_coherence.tree.slots.rollin import roll_in_policy
from fairseq_coherence.tree.slots.single_path import Greedy, single_path
from tests.tree.small_trees import batch, decode, dense_log_probs, network


def beam(rules, vocabulary):
    return BeamSearch(rules, vocabulary, 3, 3, 1.0).run()


def mean_log_probs(members, source, tree, **settings):
    each = [dense_log_probs(member, source, [tree], **settings)[0].exp() for member in members]
    return torch.stack(each).mean(0).log()


@pytest.mark.parametrize(
    "variants", [("lstm", "transformer"), ("lstm-sentence", "transformer-head"), ("level-parallel",) * 3]
)
@torch.no_grad()
def test_an_action_s_probability_is_the_mean_of_the_members(variants):
    members, sources = [network(name, seed=seed) for seed, name in enumerate(variants)], [[4, 5, 6], [7]]
    ensemble = ensemble_of(members)
    found = decode(ensemble, sources, [AnyWords(6, 3)] * 2, beam, 3, temperature=0.7)
    for source, hypotheses in zip(sources, found, strict=True):
        for hypothesis in hypotheses:
            rows = mean_log_probs(members, source, hypothesis.tree, temperature=0.7)
            expected = rows[range(len(rows)), hypothesis.tree.actions]
            assert hypothesis.log_probs == pytest.approx(expected.tolist(), abs=1e-4)

    (tree,) = roll_in_policy(ensemble, ensemble.encode(batch([[7]])), batch([[4, 5, 6, 7, 8]]), rho=0)
    assert tree.actions[0] == 4 + mean_log_probs(members, [7], tree)[0, 4:].argmax()


def test_copies_of_one_model_decode_as_it_does_at_any_threshold():
    net = network("transformer-head")

    def greedy(rules, vocabulary):
        return single_path(rules, Greedy(vocabulary), True)

    (([alone],), ([together],)) = (
        decode(each, [[4, 5]], [AnyWords(8, 2)], greedy, 1, temperature=2.0, end_threshold=0.8)
        for each in (net, ensemble_of([net, net]))
    )
    assert together.tree == alone.tree and together.score == pytest.approx(alone.score, abs=1e-4)


@pytest.mark.parametrize(
    ("other", "flag"), [("transformer", "--end-head"), ("level-parallel", "--level-parallel")]
)
def test_models_that_take_their_actions_differently_are_refused(other, flag):
    with pytest.raises(UserError, match=flag):
        ensemble_of([network("transformer-head"), network(other)])
