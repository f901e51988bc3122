"""The loss on copied tokens."""

import math
from dataclasses import replace

import pytest
import torch

from fairseq_coherence import load
from fairseq_coherence.policy import copying, forks
from fairseq_coherence.teachers.floors import Floors
from tests.policy.test_siblings import TwoSentences, batch, method
from tests.teachers.conftest import next_step_checkpoint  # noqa: F401


@pytest.mark.parametrize(
    ("prefix", "tokens", "copied"),
    [
        ([1, 2, 3, 9], [7, 1, 2, 3, 8], [1, 2, 3]),
        ([1, 2, 9], [1, 2, 8], []),
        ([5, 9, 1, 2, 9], [1, 2, 8], [0, 1]),  # the run starts in the prefix
        ([], [4, 5, 4, 5, 4], [2, 3, 4]),
    ],
)
def test_a_token_is_copied_in_a_run_of_three(prefix, tokens, copied):
    assert copying.copied_steps(prefix, tokens) == copied


def test_unlikelihood_moves_a_sure_token_and_stays_finite_on_a_certain_one():
    logits = torch.tensor([[7.0, 0.0], [99.0, 0.0]], requires_grad=True)
    loss = copying.unlikelihood(logits.log_softmax(1)[:, 0])
    loss.backward()
    assert loss.item() == pytest.approx(math.log(1 + math.exp(7)) - math.log(copying.LEAST_DOUBT), rel=1e-3)
    assert logits.grad[0, 0] > 0.99 and logits.grad.isfinite().all()


def played(monkeypatch, **weights):
    monkeypatch.setattr(forks, "ROLLOUT_TEMPERATURE", 1)
    torch.manual_seed(0)
    credit, policy = replace(method("next_step", 4), **weights), TwoSentences(1, 20)
    return credit, policy, credit.play(policy, batch(20))


def test_only_the_siblings_that_repeat_pay_for_their_copies(monkeypatch):
    monkeypatch.setattr(copying, "copied_steps", lambda prefix, tokens: [0])
    credit, policy, groups = played(monkeypatch, unlikelihood_weight=2.0)
    family = groups.family
    repeats = [
        row
        for row, (fork, tokens) in enumerate(family.siblings)
        if tokens == family.texts[fork.input][: fork.start]
    ]
    assert repeats and groups.copies == [(row, 0) for row in repeats]

    chances = policy.fork_log_probs(family, None)[0][repeats].exp()
    expected = -2 * (1 - chances).log().sum() / (2 * len(family.siblings))
    with_copies, without = (credit.loss(policy, each)[0] for each in (groups, replace(groups, copies=[])))
    torch.testing.assert_close(with_copies - without, expected)


def test_a_refrain_is_no_fault_to_a_teacher_whose_corpus_has_them(next_step_checkpoint):  # noqa: F811
    teacher = load(next_step_checkpoint)
    for repeats in (True, False):
        teacher.floors = Floors(repeats=repeats)
        assert teacher.is_stuck("stir well .", ["stir well .", "add salt ."]) == repeats
