"""The insertion tree against enumeration, and against a literal decoder that has no cache and no batch."""

import collections
import itertools
import math

import pytest
import torch

from fairseq_coherence.tree.decoding import Distribution, Request
from fairseq_coherence.tree.imitation import Imitation
from fairseq_coherence.tree.insertion.beam import beam_search
from fairseq_coherence.tree.insertion.level import ActionModel
from fairseq_coherence.tree.insertion.likelihood import action_log_probs, divergences
from fairseq_coherence.tree.insertion.network import InsertionNetwork
from fairseq_coherence.tree.insertion.policy import InsertionPolicy
from fairseq_coherence.tree.insertion.rollin import complete_by_oracle, complete_by_policy
from fairseq_coherence.tree.insertion.sampling import TreeSampling
from fairseq_coherence.tree.insertion.single_path import grow
from fairseq_coherence.tree.insertion.templates import TemplateDraw
from fairseq_coherence.tree.insertion.trees import UNPLACED, Trees
from fairseq_coherence.tree.networks.base import TreeOptions
from fairseq_coherence.tree.networks.transformer import StackSizes
from fairseq_coherence.tree.oracles import Oracle, find_oracle
from fairseq_coherence.tree.slots.rollin import roll_in_oracle
from fairseq_coherence.tree.structure import GAP, PAD, UNKNOWN, Tree
from fairseq_coherence.tree.vocabulary import OutputVocabulary
from tests.tree.small_trees import all_sentences, all_trees, batch

SOURCE = [4, 5, 4]
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
PIECES = {"left": [*SPECIAL, "▁a", "▁b", "c"], "right": [*SPECIAL, "a@@", "b@@", "c"]}


def network(size=6, seed=0, symbols=None, end_bias=0.3):
    vocabulary = OutputVocabulary.of(symbols) if symbols else OutputVocabulary(size)
    options = TreeOptions("sequence", vocabulary.size, vocabulary.size, True, False, True, True, True, 0.1)
    torch.manual_seed(seed)
    made = InsertionNetwork(options, StackSizes(8, 16, 1, 2), StackSizes(8, 16, 2, 2), vocabulary)
    with torch.no_grad():
        made.end_head.bias.fill_(end_bias)
        made.end_head.weight.mul_(3)
        made.distance_bias.weight.normal_(std=0.3)
    return made.eval()


def as_trees(rows):
    """From (words, levels, gaps), where `gaps` has one more entry than the others, for the end symbol."""
    words = batch([row[0] for row in rows])
    width = words.size(1)
    levels = torch.tensor([[*row[1], 0, *[UNPLACED] * width][:width] for row in rows])
    return Trees(words, levels, torch.tensor([[*row[2], *[False] * width][:width] for row in rows]))


def levels_of(shape):
    level_of = {position: number for number, level in enumerate(shape.levels, 1) for position in level}
    return [level_of[position] for position in range(shape.size)]


def all_fillings(template, fills):
    """Every tree, as a row for `as_trees`, that puts `fills` in the template's gaps."""
    for trees in itertools.product(*map(all_trees, fills)):
        words, levels, gaps, rest, open_before = [], [], [], iter(trees), False
        for item in template:
            if item == GAP:
                tree, open_before = next(rest), True
                words, levels = words + tree.read(), levels + levels_of(tree.shape())
                gaps += [False] * tree.word_count
            else:
                words, levels, gaps, open_before = [*words, item], [*levels, 0], [*gaps, open_before], False
        yield words, levels, [*gaps, open_before]


@torch.no_grad()
def log_probs_of(nets, rows, **settings):
    trees, source = as_trees(rows), batch([SOURCE] * len(rows))
    model = ActionModel(nets, Distribution(**settings))
    return action_log_probs(model, [net.encode(source) for net in nets], trees).sum((1, 2)).tolist()


@torch.no_grad()
def decode(nets, requests, sampling=None, sources=None, beam=None, **settings):
    encoded = [net.encode(batch(sources or [SOURCE] * len(requests))) for net in nets]
    model = ActionModel(nets, Distribution(**settings))
    return beam_search(model, encoded, requests, *beam) if beam else grow(model, encoded, requests, sampling)


def seeds(count, **cuts):
    return TreeSampling(torch.arange(count)[:, None], **cuts)


def test_a_tree_s_levels_give_its_shape_and_an_alignment_gives_it_back():
    for tree in all_trees([4, 5, 6, 7]):
        assert Tree.from_levels(levels_of(tree.shape())) == tree.shape()
    shape = Tree.from_levels([2, 1, 0, 0, 1, 0, 1, 2])
    assert shape.alignment == [(2, 2), (3, 3), (5, 5), (2, 1), (5, 4), (5, 6), (1, 0), (6, 7)]
    assert Tree.from_alignment(" ".join(f"{a}-{b}" for a, b in shape.alignment), 8) == shape
    assert shape.levels == [[2, 3, 5], [1, 4, 6], [0, 7]]
    for wrong in ("0-0 0-0", "0-0 2-2 0-1", "0-0 5-5", "0-0 1-1 0-1", "5-5 7-7 5-0"):
        with pytest.raises(ValueError):
            Tree.from_alignment(wrong)


@pytest.mark.parametrize(
    ("oracle", "words", "levels"),
    [
        ("balanced", [20, 21, 22, 23, 24, 25, 26], [3, 2, 3, 1, 3, 2, 3]),
        ("balanced", [20, 21, 22, 23], [2, 1, 2, 3]),
        ("phrases", [4, 20, 5, 4, 21, 22, 6, 23], [2, 3, 1, 3, 4, 5, 2, 3]),
        ("phrases", [20, 5, 21, 22], [1, 2, 3, 4]),  # a common word too near the start splits nothing
        ("phrases", [4, 20, 21, 4, 22], [1, 3, 4, 2, 3]),  # nor does a word's second occurrence
    ],
)
def test_fixed_oracles_make_the_same_trees_for_every_architecture(oracle, words, levels):
    targets, oracle = batch([words, [4]]), find_oracle(oracle)
    assert complete_by_oracle(Trees.unstarted(targets), oracle).levels[0].tolist() == [*levels, 0]
    assert levels_of(roll_in_oracle(targets, oracle)[0].shape()) == levels


@pytest.mark.parametrize("side", PIECES)
def test_training_templates_give_whole_words_and_leave_a_gap_for_each_hidden_one(side):
    net, words = network(symbols=PIECES[side]), [4, 6, 5, 6, 4, 5, 6, 4, 6]
    targets = batch([words, words[:2]] * 300)
    trees = TemplateDraw(0.5, net.attaches, net.attaches_to_left)(targets, torch.Generator().manual_seed(0))
    given = (trees.levels == 0)[::2]
    counts = given.sum(1) - 1
    assert 0.4 < (counts > 0).float().mean() < 0.6 and {2, 4, 7} <= set(counts.tolist())
    inside = [at for at in range(1, 9) if (words[at] == 6 if side == "left" else words[at - 1] != 6)]
    assert all((given[:, at] == given[:, at - 1]).all() and not trees.gaps[::2, at].any() for at in inside)
    assert (trees.gaps[::2, 1:] & given[:, :-1]).any()  # some gaps stay empty
    assert (complete_by_oracle(trees, find_oracle("uniform")).levels[targets != PAD] < UNPLACED).all()


def dense(net, words, levels, gaps, position, side):
    """P(<end>) and P(word | a word) in one slot, from a pass over only the words before it."""
    known = [at for at, level in enumerate(levels) if level <= [*levels, 0][position]]
    rows = [[values[at] for at in known] for values in (words, levels, gaps)]
    trees = as_trees([(rows[0], rows[1], [*rows[2], gaps[-1]])])
    features = net.read_trees(net.encode(batch([SOURCE])), trees, *trees.neighbours())[0]
    slot = features[2 * [*known, len(words)].index(position) + side]
    logits = (net.embedding.weight @ slot + net.output_bias).masked_fill(
        torch.arange(len(net.output_bias)) < 3, -1e9
    )
    return net.end_head(slot).sigmoid().item(), logits.softmax(0)


@pytest.mark.parametrize("prior", [None, "balanced"])
@torch.no_grad()
def test_the_loss_is_the_literal_kl_of_every_slot(prior):
    net, words, levels = network(9), [4, 5, 4, 6, 7, 8], [3, 2, 3, 1, 2, 3]
    gaps, expected = [False] * 6 + [True], 0
    slots = [
        (6, 0, range(6)),
        (3, 0, range(3)),
        (3, 1, [4, 5]),
        (1, 0, [0]),
        (1, 1, [2]),
        (4, 0, []),
        (4, 1, [5]),
    ]
    for position, side, span in slots + [(leaf, side, []) for leaf in (0, 2, 5) for side in (0, 1)]:
        end, probs = dense(net, words, levels, gaps, position, side)
        valid = list(dict.fromkeys(words[at] for at in span))
        if not valid:
            expected -= math.log(end)
            continue
        start = torch.full((len(valid),), 1 / len(valid))
        if prior:
            start = torch.eye(len(valid))[{5: 2, 2: 0, 1: 0}[len(valid)]]
        oracle = 0.3 * start + 0.7 * probs[valid] / probs[valid].sum()
        expected += (oracle * (oracle / (probs[valid] * (1 - end))).log()).sum().item()
    oracle = Oracle("annealed", find_oracle("annealed").weigh, True, prior=prior and find_oracle(prior))
    trees = as_trees([(words, levels, gaps), ([5] * 8, list(range(1, 9)), [False] * 8 + [True])])
    loss = divergences(net, net.encode(batch([SOURCE, [6] * 7])), trees, Imitation(oracle, beta=0.3))
    assert loss[0].item() == pytest.approx(expected, abs=1e-4)


@torch.no_grad()
def test_the_roll_in_takes_the_best_valid_word_or_the_prior_s():
    net, sentences = network(12), [[4, 5, 6, 7, 8, 9], [], [9, 4, 9], [11]]
    start, encoded = Trees.unstarted(batch(sentences)), net.encode(batch([SOURCE] * 4))
    trees = complete_by_policy(net, encoded, start, Imitation(find_oracle("coaching")))
    slots, (after, before) = trees.slot_of_word(*trees.neighbours()), trees.neighbours()
    for row, words in enumerate(sentences):
        tree = words, trees.levels[row, : len(words)].tolist(), [False] * len(words) + [True]
        for at, word in enumerate(words):
            probs = dense(net, *tree, *divmod(int(slots[row, at]), 2))[1]
            assert word == max(words[after[row, at] + 1 : before[row, at]], key=lambda each: probs[each])
    oracle = Oracle("coaching", find_oracle("coaching").weigh, True, prior=find_oracle("balanced"))
    by_prior = complete_by_policy(net, encoded, start, Imitation(oracle, rho=1.0))
    assert torch.equal(by_prior.levels, complete_by_oracle(start, oracle.prior).levels)


@pytest.mark.parametrize("seed", [0, 1, 2])
@torch.no_grad()
def test_greedy_decoding_takes_the_likeliest_action_of_every_slot(seed):
    net = network(9, seed)
    [found] = decode([net], [Request(14, template=[GAP, 5, 40, GAP, 6, GAP])])
    assert [word for word, level in zip(found.words, found.levels, strict=False) if not level] == [5, 40, 6]
    gaps = [level == 0 and word != 40 for word, level in zip(found.words, found.levels, strict=False)] + [
        True
    ]
    trees = as_trees([(found.words, found.levels, gaps)])
    taken = {
        int(slot): at
        for at, slot in enumerate(trees.slot_of_word(*trees.neighbours())[0])
        if trees.written[0, at]
    }
    assert taken
    total, at_limit = 0, len(found.words) == 14
    for slot in trees.open_slots().flatten().nonzero()[:, 0].tolist():
        end, probs = dense(net, found.words, found.levels, gaps, *divmod(slot, 2))
        assert (end < 0.5) == (slot in taken) or (end < 0.5 and at_limit)
        assert slot not in taken or found.words[taken[slot]] == probs.argmax()
        total += math.log((1 - end) * probs.max() if slot in taken else end)
    assert found.score == pytest.approx(total, abs=1e-4)


def whole_words(fill, side):
    return not fill or (fill[0] in (4, 5) if side == "left" else fill[-1] in (3, 6))


def allowed_rows(request, size, side=None):
    fewest, most = request.limits()
    if request.bag is not None:
        return [
            row for words in set(itertools.permutations(request.bag)) for row in all_fillings([GAP], [words])
        ]
    gaps = request.template.count(GAP)
    fixed = len(request.template) - gaps
    options = all_sentences(range(UNKNOWN + (not request.unknown), size), most - fixed)
    return [
        row
        for fills in itertools.product(
            [fill for fill in options if not side or whole_words(fill, side)], repeat=gaps
        )
        if fewest <= fixed + sum(map(len, fills)) <= most
        for row in all_fillings(request.template, fills)
    ]


CASES = {
    "free": (Request(3, 1), None),
    "bag": (Request(0, bag=[4, 5, 4, 3]), None),
    "template": (Request(4, 3, [GAP, 4, 77, GAP], unknown=False), None),
    "no gap": (Request(1, 1, [4, 5]), None),
    "sentencepiece": (Request(3, 0, [GAP, 4, GAP]), "left"),
    "@@": (Request(3, 0, [GAP, 6, GAP]), "right"),
}


@pytest.mark.parametrize(("case", "members"), [*((case, 1) for case in CASES), ("free", 2)])
def test_a_wide_beam_finds_every_sentence_with_its_best_tree(case, members):
    request, side = CASES[case]
    nets = [network(seed=seed, symbols=PIECES.get(side)) for seed in range(members)]
    rows, best = allowed_rows(request, nets[0].options.vocabulary, side), {}
    for (words, _, _), score in zip(
        rows, log_probs_of(nets, rows, temperature=0.8, end_threshold=0.6), strict=False
    ):
        best[tuple(words)] = max(best.get(tuple(words), -math.inf), score)
    [found] = decode(nets, [request], beam=(200, 200, 1.0), temperature=0.8, end_threshold=0.6)
    assert {tuple(tree.words): tree.score for tree in found} == pytest.approx(best, abs=1e-4)
    ranked = [tree.score / (len(tree.words) + 1) for tree in found]
    assert all(first >= second - 1e-6 for first, second in itertools.pairwise(ranked))


@pytest.mark.parametrize("end_bias", [-9, 0, 9])
@pytest.mark.parametrize("case", CASES)
def test_every_output_obeys_its_request(case, end_bias):
    request, side = CASES[case]
    net = network(symbols=PIECES.get(side), end_bias=end_bias)
    allowed = {(tuple(row[0]), tuple(row[1])) for row in allowed_rows(request, net.options.vocabulary, side)}
    found = decode([net], [request] * 60, seeds(60)) + decode([net], [request])
    found += decode([net], [request], beam=(2, 2, 1.0))[0]
    assert {(tuple(tree.words), tuple(tree.levels)) for tree in found} <= allowed


def test_samples_follow_the_policy():
    net, count = network(5, end_bias=0.8), 1500
    drawn = collections.Counter(
        (*tree.words, *tree.levels) for tree in decode([net], [Request(12)] * count, seeds(count))
    )
    rows = allowed_rows(Request(2), 5)
    expected = [math.exp(value) for value in log_probs_of([net], rows)]
    assert sum(value > 0.02 for value in expected) >= 2
    for (words, levels, _), probability in zip(rows, expected, strict=False):
        assert drawn[(*words, *levels)] / count == pytest.approx(
            probability, abs=4 * math.sqrt(probability / count) + 1e-3
        )


@pytest.mark.parametrize("cuts", [{"top_k": 1}, {"top_p": 1e-6}])
def test_the_narrowest_cuts_give_the_greedy_tree(cuts):
    net, requests = network(9), [Request(9, 3)] * 5
    assert decode([net], requests, seeds(5, **cuts)) == decode([net], requests)


@pytest.mark.parametrize("search", ["greedy", "sampling", "beam"])
def test_a_batch_equals_its_rows(search):
    net, sources = network(symbols=PIECES["left"], end_bias=0), [[4], [5, 6, 4, 4], [], [6, 5], [5], [4, 4]]
    requests = [
        Request(9),
        Request(0),
        Request(6, 5),
        Request(7, 0, [4, GAP, 5], unknown=False),
        Request(2, 1),
        Request(12, 9),
    ]

    def outputs(rows):
        sampling = TreeSampling(torch.tensor(rows)[:, None]) if search == "sampling" else None
        beam = (3, 2, 1.0) if search == "beam" else None
        found = decode([net], [requests[row] for row in rows], sampling, [sources[row] for row in rows], beam)
        return [(tree.words, tree.levels) for trees in found for tree in (trees if beam else [trees])]

    assert outputs(list(range(6))) == [tree for row in range(6) for tree in outputs([row])]


@pytest.mark.parametrize("use_all_words", [False, True])
def test_self_critical_log_probabilities_are_those_that_were_sampled(use_all_words):
    """Each distinct rollout turns up as often as its probability says, overruled draws included."""
    net, count = network(), 1500
    policy = InsertionPolicy(net, batch([SOURCE]), None, 0.6, use_all_words)
    torch.manual_seed(0)
    rollouts = policy.roll_out(torch.zeros(count + 1, dtype=torch.long), count, 1.3, 2)
    request = Request(2, bag=SOURCE if use_all_words else None)
    assert rollouts.texts[-1] == decode([net], [request], end_threshold=0.6)[0].words
    samples = rollouts.first(count)
    log_probs = policy.log_probs(samples, 1.3)
    assert not log_probs[torch.arange(log_probs.size(1)) >= samples.lengths[:, None]].any()
    # Rollouts that differ only in a draw that changed nothing have the same terms.
    keys = [
        (*text, *terms)
        for text, terms in zip(samples.texts, log_probs.detach().mul(1e3).round().tolist(), strict=False)
    ]
    probabilities = dict(zip(keys, log_probs.sum(1).exp().tolist(), strict=False))
    assert sum(probabilities.values()) == pytest.approx(1, abs=0.05)
    for key, seen in collections.Counter(keys).most_common(8):
        assert seen / count == pytest.approx(probabilities[key], abs=4 * math.sqrt(seen) / count)
    log_probs.sum().backward()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in net.parameters())


@pytest.mark.parametrize("sentences", [[[]], [[4, 5, 6, 4], [], [7]]])
@pytest.mark.parametrize("precision", ["weights", "autocast"])
def test_coaching_in_bfloat16_reaches_every_weight(sentences, precision):
    net, targets = (
        network(9).to(torch.bfloat16 if precision == "weights" else torch.float32),
        batch(sentences),
    )
    imitation = Imitation(find_oracle("annealed"), beta=0.5, rho=0.5, sample_rollin=True)
    with torch.autocast("cpu", enabled=precision == "autocast"):
        encoded = net.encode(targets)
        trees = complete_by_policy(net, encoded, Trees.unstarted(targets), imitation)
        loss = divergences(net, encoded, trees, imitation)
    exact = network(9)
    assert loss.dtype == torch.float32
    assert loss.tolist() == pytest.approx(
        divergences(exact, exact.encode(targets), trees, imitation).tolist(), rel=0.05, abs=0.05
    )
    assert all(
        gradient.isfinite().all() for gradient in torch.autograd.grad(loss.sum(), list(net.parameters()))
    )


@pytest.mark.parametrize(("threshold", "closes"), [(0.55, True), (0.65, False)])
@torch.no_grad()
def test_an_ensemble_averages_first_and_applies_the_threshold_to_the_mean(threshold, closes):
    nets = [network(seed=seed, end_bias=torch.tensor(p).logit()) for seed, p in enumerate((0.99, 0.2))]
    for net in nets:
        net.end_head.weight.zero_()
    [tree] = decode(nets, [Request(1)], end_threshold=threshold)
    assert (tree.words == []) == closes  # the mean is 0.595
    close, _ = ActionModel(nets, Distribution()).end_log_probs([torch.ones(1, 1, 8)] * 2)
    assert close.exp().item() == pytest.approx(0.595)
