import pytest
import torch

from fairseq_coherence.tree.imitation import Imitation
from fairseq_coherence.tree.networks.base import PathEncoding, SlotRange
from fairseq_coherence.tree.networks.lstm import unused_words
from fairseq_coherence.tree.oracles import find_oracle
from fairseq_coherence.tree.slots.beam import BeamSearch
from fairseq_coherence.tree.slots.constraints import AllWords, Template
from fairseq_coherence.tree.slots.imitation import imitate
from fairseq_coherence.tree.slots.policy import TreePolicy
from fairseq_coherence.tree.structure import EDGE, END, GAP, PAD, GrowingTree
from fairseq_coherence.tree.trajectories import stack_trees
from fairseq_coherence.tree.vocabulary import OutputVocabulary
from tests.tree.small_trees import VARIANTS, all_trees, batch, decode, dense_log_probs, network

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("variant", VARIANTS)
@torch.no_grad()
def test_reading_every_tree_piece_by_piece_equals_the_full_pass(variant):
    net, trees = network(variant), all_trees([4, 5, 6, 7]) + all_trees([8, 3])
    rows = [0] * 14 + [1] * 2  # the trees of one input share its cache
    encoded = net.encode(batch([[4, 5, 6], [7]]))
    whole = net(encoded.select(torch.tensor(rows)), stack_trees(trees)[0])
    reader, states, read = net.reader(encoded), [None] * 16, [0] * 16
    while going := [i for i, tree in enumerate(trees) if read[i] < len(tree.actions)]:
        partial = [GrowingTree.from_actions(trees[i].actions[: read[i]]) for i in going]
        requests = [
            SlotRange(rows[i], states[i], t, read[i], net.readable(t))
            for i, t in zip(going, partial, strict=True)
        ]
        features, after = reader.read(requests)
        expected = [whole[i, r.start : r.stop] for i, r in zip(going, requests, strict=True)]
        torch.testing.assert_close(features, torch.cat(expected), atol=1e-5, rtol=1e-4)
        for i, request, state in zip(going, requests, after, strict=True):
            states[i], read[i] = state, request.stop


def test_a_level_parallel_slot_ignores_the_words_of_its_own_level():
    trees = [GrowingTree.from_actions([4, left, 6] + [END] * 4) for left in (5, 7)]
    first, second = dense_log_probs(network("level-parallel"), [4], trees)
    assert torch.equal(first[:3], second[:3]) and not torch.allclose(first[6], second[6])


@pytest.mark.parametrize("variant", ["lstm", "lstm-attending", "transformer"])
def test_neither_the_order_of_a_bag_nor_its_padding_counts(variant):
    net = network(variant)
    slots = stack_trees(all_trees([4, 5])[:1] * 3)[0]
    features = net(net.encode(batch([[4, 5, 6, 11], [3, 6, 4, 5], [4] * 9])), slots)
    assert torch.equal(features[0], features[1]) and not torch.allclose(features[0], features[2])
    torch.testing.assert_close(net(net.encode(batch([[6, 5, 4, 3]])), slots[:1])[0], features[0])


def test_a_slot_attends_to_the_unused_copies_of_a_bags_words():
    bag, written = batch([[5, 5, 4], [6]]), torch.tensor([[EDGE, 5, END, 4, 5], [EDGE, 6, END, END, PAD]])
    unused = unused_words(bag, (written[:, :, None] == bag[:, None]).cumsum(1))
    left = [[row[mask].tolist() for mask in masks] for row, masks in zip(bag, unused, strict=True)]
    assert left[0] == [[5, 5, 4, EDGE], [5, 4, EDGE], [5, 4, EDGE], [5, EDGE], [EDGE]]
    assert left[1] == [[6, EDGE], *[[EDGE]] * 4]


def test_the_path_is_that_of_the_slot_about_to_be_filled():
    encoding, slot = PathEncoding(4), GrowingTree.from_actions([4, END, 5, 6]).slots[5]  # right, left, left
    p = encoding.decay_logit.sigmoid().item()
    pairs = encoding.pairs(torch.tensor(slot.path), torch.tensor(slot.depth))
    assert pairs.tolist() == pytest.approx([1, 0, p, 0, 0, p**2] + [0] * 58)
    assert pairs.requires_grad


@pytest.mark.parametrize(
    "variant", ["lstm", "lstm-attending", "lstm-sentence", "transformer-head", "level-parallel"]
)
@pytest.mark.parametrize(
    ("device", "precision"),
    [
        ("cpu", "half"),
        ("cpu", "autocast"),
        *(pytest.param("cuda", p, marks=cuda) for p in ("full", "half", "autocast")),
    ],
)
def test_devices_and_precisions(variant, device, precision, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # its half-precision LSTM needs a newer CPU
    sentences = [[4, 5, 6], [7, 7, 8, 3]]
    imitation, targets = Imitation(find_oracle("annealed"), 0.5), batch(sentences)
    expected, *trajectories = imitate(network(variant), targets, targets, imitation)
    net, targets = network(variant).to(device), targets.to(device)
    net = net.half() if precision == "half" else net
    with torch.autocast(device, torch.float16, enabled=precision == "autocast"):
        loss = imitate(net, targets, targets, imitation, tuple(tensor.to(device) for tensor in trajectories))[
            0
        ]
        policy = TreePolicy(net.train(), targets, None)
        log_probs = policy.log_probs(policy.roll_out(torch.arange(2, device=device), 1, 1.0, 5), 1.0)
        total = imitate(net, targets, targets, imitation)[0].sum() + log_probs.sum()
        rules = [AllWords(sentences[0]), Template([GAP, 4], OutputVocabulary(9), 4)]
        found = decode(
            net.eval(), sentences, rules, lambda r, words: BeamSearch(r, words, 2, 1, 1.0).run(), 2
        )
    total.backward()
    assert loss.dtype == log_probs.dtype == torch.float32
    torch.testing.assert_close(loss.cpu(), expected, atol=0.1, rtol=0.01)
    assert all(parameter.grad.isfinite().all() for parameter in net.parameters())
    assert sorted(found[0][0].tree.read()) == sentences[0] and found[1][0].tree.read()[-1] == 4
