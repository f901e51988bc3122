"""The estimator against the exact policy gradient, on a problem with 15 possible texts."""

import itertools

import pytest
import torch
from torch import nn

from benchmarks.pretended_device import PretendedDevice
from fairseq_coherence.policy.protocol import Rollouts
from fairseq_coherence.policy.rollout import decode, draw, tempered_log_probs, without_dropout
from fairseq_coherence.policy.self_critical import Batch, SelfCritical
from fairseq_coherence.rewards import registry
from fairseq_coherence.rewards.formula import Formula
from fairseq_coherence.rewards.terms import Resources
from fairseq_coherence.text.sentences import split_sentences
from fairseq_coherence.text.subwords import Vocabulary

SYMBOLS = ["<unk>", "</s>", "a", "."]
END, BANNED, STEPS, TEMPERATURE = 1, torch.tensor([0]), 3, 0.5
GOLD = "a . a . a .".split()


class TablePolicy:
    """Logits by position and last token."""

    def __init__(self, seed):
        table = torch.randn(STEPS, 4, 4, generator=torch.Generator().manual_seed(seed))
        self.table = (0.3 * table).requires_grad_()

    def logits(self, prefixes):
        return self.table.detach()[prefixes.size(1) - 1, prefixes[:, -1]]

    def keep(self, rows):
        pass

    def roll_out(self, inputs, sampled, temperature, max_tokens):
        actions, lengths = decode(self, len(inputs), sampled, temperature, max_tokens, END, BANNED)
        return Rollouts(
            inputs, actions, lengths, [[token for token in row if token != END] for row in actions.tolist()]
        )

    def log_probs(self, rollouts, temperature):
        actions = rollouts.actions
        logits = self.table[torch.arange(STEPS), nn.functional.pad(actions[:, :-1], (1, 0), value=END)]
        picked = tempered_log_probs(logits.flatten(0, 1), actions.flatten(), temperature, BANNED)
        return picked.view_as(actions) * (torch.arange(STEPS) < rollouts.lengths.unsqueeze(1))

    def exact_log_prob(self, tokens):
        actions = [*tokens, END][:STEPS]
        steps = enumerate(zip([END, *actions], actions, strict=False))
        return sum(
            (self.table[step, last, 1:] / TEMPERATURE).log_softmax(0)[token - 1]
            for step, (last, token) in steps
        )


def sentence_rewards(text):
    return [
        (number + 1) * (sentence.count("a") - 0.4)
        for number, sentence in enumerate(split_sentences(text.split()))
    ]


@pytest.mark.parametrize(
    ("credit", "baseline", "samples", "kl_weight"),
    [
        ("sequence", "greedy", 1, 0),
        ("sequence", "leave_one_out", 2, 0),
        ("to_go", "greedy", 2, 0),
        ("to_go", "leave_one_out", 4, 0),
        ("sequence", "greedy", 1, 0.5),
    ],
)
def test_the_estimate_approaches_the_exact_gradient(monkeypatch, credit, baseline, samples, kl_weight):
    monkeypatch.setitem(
        registry.REGISTERED, "toy", lambda _, texts, __: [sentence_rewards(text) for text in texts]
    )
    policy, start = TablePolicy(seed=1), TablePolicy(seed=2)
    objective = total = 0
    for tokens in (tokens for size in range(STEPS + 1) for tokens in itertools.product([2, 3], repeat=size)):
        log_prob = policy.exact_log_prob(tokens)
        reward = sum(sentence_rewards(" ".join(SYMBOLS[token] for token in tokens))) / 3
        objective += log_prob.exp() * (reward - kl_weight * (log_prob - start.exact_log_prob(tokens)))
        total += log_prob.exp().item()
    assert total == pytest.approx(1)
    (exact,) = torch.autograd.grad(objective, policy.table)

    torch.manual_seed(0)
    formula = Formula("toy", Resources({}, list, 6, False))
    method = SelfCritical(
        formula, Vocabulary(SYMBOLS), ".", credit, baseline, samples, TEMPERATURE, kl_weight
    )
    inputs = 16000 // samples
    episode = method.play(
        policy, Batch([[]] * inputs, [GOLD] * inputs, STEPS, torch.device("cpu")), explore=True
    )
    loss, sums = method.loss(policy, episode, start if kl_weight else None)
    (estimate,) = torch.autograd.grad(-loss * sums["actions"] / episode.sampled, policy.table)
    assert (estimate - exact).norm() < 0.08 * exact.norm()


def test_draws_follow_the_tempered_distribution_and_never_a_masked_token():
    torch.manual_seed(0)
    logits = torch.tensor([-torch.inf, 0.5, -0.2, -torch.inf, 0.1, -torch.inf]).repeat(8)[:45]
    shares = draw(logits.expand(40000, -1), 0.5).bincount(minlength=45) / 40000
    torch.testing.assert_close(shares, (logits / 0.5).softmax(0), atol=0.005, rtol=0)
    assert not shares[logits.isinf()].any()


def test_a_rollout_on_another_device_asks_every_ten_steps_which_rows_have_ended():
    class Counting:
        """Each row writes `a` as often as its number says, then the end symbol, then `a` again."""

        def __init__(self, stops):
            self.stops = stops

        def logits(self, prefixes):
            tokens = torch.where(self.stops == prefixes.size(1) - 1, END, 2)
            return 99.0 * nn.functional.one_hot(tokens, 4)

        def keep(self, rows):
            self.stops = self.stops[rows]

    stops = [0, 12, 3, 99, 9, 10, 24]
    with PretendedDevice() as device:
        stepper = Counting(device.place(torch.tensor(stops)))
        actions, lengths = decode(stepper, len(stops), 3, 1.0, 25, END, device.place(BANNED.clone()))
    assert actions.tolist() == [([2] * stop + [END] * 25)[:25] for stop in stops]
    assert lengths.tolist() == [1, 13, 4, 25, 10, 11, 25] and device.waits == 2


def test_dropout_is_off_inside_the_block_and_back_after_it():
    lstm, dropout = model = nn.ModuleList([nn.LSTM(3, 3, 2, dropout=0.5), nn.Dropout(0.5)])
    inputs = torch.randn(9, 3)
    with without_dropout(model):
        assert torch.equal(dropout(lstm(inputs)[0]), dropout(lstm(inputs)[0]))
    assert not torch.equal(lstm(inputs)[0], lstm(inputs)[0]) and dropout.training
