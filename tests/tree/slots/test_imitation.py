"""Oracles, roll-in and the loss, against literal versions."""

import math
from collections import Counter

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import fairseq_coherence
from fairseq_coherence.errors import UserError
from fairseq_coherence.tree import oracles
from fairseq_coherence.tree.imitation import Imitation, linear_decay
from fairseq_coherence.tree.oracles import find_oracle
from fairseq_coherence.tree.slots.imitation import imitate
from fairseq_coherence.tree.slots.rollin import roll_in_oracle, roll_in_policy
from fairseq_coherence.tree.structure import END, GrowingTree
from fairseq_coherence.tree.trajectories import stack_trees
from tests.tree.small_trees import VARIANTS, all_sentences, all_trees, batch, dense_log_probs, network

SENTENCES = [[4, 5, 6, 4, 7], [8], [], [5, 5, 5], [3, 8, 7, 6, 5, 4, 3]]


def spans_of(sentence, actions):
    """The words that each slot owns."""
    spans = [list(sentence)]
    for span, action in zip(spans, actions, strict=False):
        if action != END:
            spans += [span[: span.index(action)], span[span.index(action) + 1 :]]
    return spans


def literal_kl(net, sentence, tree, name, beta):
    total = torch.tensor(0.0)
    rows = dense_log_probs(net, sentence, [tree])[0]
    for span, log_probs in zip(spans_of(sentence, tree.actions), rows, strict=True):
        valid = list(dict.fromkeys(span)) or [END]
        policy = log_probs[valid].detach().exp()
        uniform, coaching = torch.ones(len(valid)) / len(valid), policy / policy.sum()
        oracle = {
            "left_right": torch.eye(len(valid))[0],
            "uniform": uniform,
            "coaching": coaching,
            "annealed": beta * uniform + (1 - beta) * coaching,
        }[name]
        total = total + sum(q * (q.log() - p) for q, p in zip(oracle, log_probs[valid], strict=True) if q > 0)
    return total


@pytest.mark.parametrize("variant", ["lstm", "transformer-head", "level-parallel"])
@pytest.mark.parametrize("name", ["left_right", "uniform", "coaching", "annealed"])
def test_the_loss_and_its_gradient_are_the_literal_ones(variant, name):
    net, targets = network(variant), batch(SENTENCES)
    trees = roll_in_oracle(targets, find_oracle("uniform"))
    fast = imitate(net, targets, targets, Imitation(find_oracle(name), beta=0.3), stack_trees(trees))[0]
    slow = torch.stack([literal_kl(net, s, t, name, 0.3) for s, t in zip(SENTENCES, trees, strict=True)])
    torch.testing.assert_close(fast, slow)
    gradients = (torch.autograd.grad(loss.sum(), list(net.parameters())) for loss in (fast, slow))
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-3)


def test_the_coaching_loss_is_minus_the_log_of_the_valid_mass():
    net, sentence = network("transformer"), SENTENCES[0]
    loss, _, actions = imitate(net, batch([sentence]), batch([sentence]), Imitation(find_oracle("coaching")))
    tree = GrowingTree.from_actions(actions[0].tolist())
    rows = zip(spans_of(sentence, tree.actions), dense_log_probs(net, sentence, [tree])[0], strict=True)
    torch.testing.assert_close(
        loss[0], -sum(row[list(set(span)) or [END]].logsumexp(0) for span, row in rows)
    )


def test_every_roll_in_reads_back_as_its_target():
    sentences = [list(sentence) for sentence in all_sentences([4, 5, 6], 4)]
    targets, net = batch(sentences), network("transformer-head")
    roll_ins = [roll_in_oracle(targets, find_oracle(name)) for name in ("left_right", "uniform")]
    for rho, sample in [(0, False), (0, True), (0.5, False), (1, False)]:
        roll_ins.append(roll_in_policy(net, net.encode(targets), targets, rho, sample))
    for trees in roll_ins:
        assert [tree.read() for tree in trees] == sentences
        assert not any(tree.open_count for tree in trees)


def test_left_right_makes_a_chain():
    (tree,) = roll_in_oracle(batch([[4, 5, 4]]), find_oracle("left_right"))
    assert tree.actions == (4, END, 5, END, 4, END, END)


@pytest.mark.parametrize(("sentence", "reached"), [([4, 5, 6, 7], 14), ([4, 5, 6, 4, 7], 32)])
def test_uniform_reaches_the_trees_that_leftmost_splitting_allows(sentence, reached):
    torch.manual_seed(0)
    trees = {tree.actions for tree in roll_in_oracle(batch([sentence] * 1500), find_oracle("uniform"))}
    assert len(trees) == reached and trees <= {tree.actions for tree in all_trees(sentence)}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_policy_rolls_in_by_its_best_valid_word(variant):
    net, targets = network(variant), batch(SENTENCES)
    for sentence, tree in zip(
        SENTENCES, roll_in_policy(net, net.encode(targets), targets, rho=0), strict=True
    ):
        rows = dense_log_probs(net, sentence, [tree])[0]
        spans = spans_of(sentence, tree.actions)
        assert list(tree.actions) == [
            max(s or [END], key=row.__getitem__) for s, row in zip(spans, rows, strict=True)
        ]


@pytest.mark.parametrize(("rho", "sample"), [(1, False), (0.4, False), (0, True)])
def test_the_roll_in_mixes_uniform_and_policy_by_rho(rho, sample):
    net, sentence, count = network("lstm"), [4, 5, 4, 6], 1500
    targets = batch([sentence] * count)
    roots = Counter(
        tree.actions[0] for tree in roll_in_policy(net, net.encode(targets), targets, rho, sample)
    )
    policy = dense_log_probs(net, sentence, all_trees(sentence)[:1])[0, 0, 4:7].softmax(0).detach()
    expected = rho / 3 + (1 - rho) * (policy if sample else policy == policy.max())
    assert [roots[word] / count for word in (4, 5, 6)] == pytest.approx(expected.tolist(), abs=0.04)


def test_with_an_end_head_only_word_steps_meet_the_vocabulary():
    vocabulary, rows = 997, []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor) and result.shape[-1:] == (vocabulary,):
                rows.append(math.prod(result.shape[:-1]))
            return result

    net, targets = network("transformer-head", vocabulary), batch(SENTENCES)
    with Watch():
        imitate(net, targets, targets, Imitation(find_oracle("annealed"), 0.5, 0.5))[0].sum().backward()
    assert max(rows) == sum(map(len, SENTENCES))


def test_the_schedule():
    assert [linear_decay(epoch, 20, 40) for epoch in (0, 20, 21, 30, 40, 99)] == [1, 1, 0.95, 0.5, 0, 0]
    assert [linear_decay(update, 2, 2) for update in (1, 2)] == [1, 0] and linear_decay(0, 0, 0) == 0


@pytest.fixture
def own_registry(monkeypatch):
    monkeypatch.setattr(oracles, "_ORACLES", dict(oracles._ORACLES))


def test_a_users_oracle_leads_its_own_roll_in(own_registry):
    @fairseq_coherence.register_oracle("rarest_first")
    def rarest_first(choices):
        ids = choices.words * choices.valid
        return ids == ids.amax(1, keepdim=True)

    (tree,) = roll_in_oracle(batch([[5, 8, 4, 6]]), find_oracle("rarest_first"))
    assert [action for action in tree.actions if action != END] == [8, 5, 6, 4]


@pytest.mark.parametrize(
    "weigh",
    [
        lambda c: None,
        lambda c: c.valid[:, :1],
        lambda c: ~c.valid,
        lambda c: -c.words,
        lambda c: c.words * math.nan,
    ],
)
def test_a_faulty_oracle_is_named(own_registry, weigh):
    fairseq_coherence.register_oracle("mine")(weigh)
    with pytest.raises(UserError, match="--oracle mine must"):
        roll_in_oracle(batch(SENTENCES), find_oracle("mine"))


def test_built_in_oracles_cannot_be_replaced():
    with pytest.raises(UserError, match="built in"):
        fairseq_coherence.register_oracle("uniform")(lambda choices: choices.valid)
