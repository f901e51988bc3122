"""Numbers worked by hand. The gold text has four sentences."""

from functools import partial

import pytest
import torch

from fairseq_coherence.policy.gradient import minus_greedy, minus_other_samples
from fairseq_coherence.policy.monitoring import joint_reward
from fairseq_coherence.rewards import registry
from fairseq_coherence.rewards.credit import advantages
from fairseq_coherence.rewards.formula import Formula
from fairseq_coherence.rewards.terms import Resources
from fairseq_coherence.rewards.texts import Texts

WORTH = {"a": 1.0, "b": 2.0, "c": 4.0, "d": 8.0}


@pytest.fixture(autouse=True)
def terms(monkeypatch):
    def by_sentence(sources, hypotheses, references):
        return [[WORTH[word] for word in text.split() if word in WORTH] for text in hypotheses]

    monkeypatch.setitem(registry.REGISTERED, "steps", by_sentence)
    monkeypatch.setitem(
        registry.REGISTERED, "size", lambda _, texts, __: [len(text.split()) for text in texts]
    )


def advantage(credit, texts, formula="steps", baseline=minus_greedy, positions=None, lengths=None):
    words = [text.split() for text in texts]
    batch = Texts([[]], ["x . x . x . x .".split()], words, [0] * len(words), ".")
    rewards = Formula(formula, Resources({}, list, 6, False))(batch)
    positions = positions or [list(range(len(text))) for text in words]
    lengths = lengths or [len(row) + 1 for row in positions]
    table = advantages(credit, rewards, batch, positions, lengths, partial(baseline, batch=1))
    return table.expand(len(table), max(lengths))[0, : lengths[0]].tolist()


def test_sequence_gives_every_token_the_texts_reward():
    assert advantage("sequence", ["a . b x .", "c ."]) == [(3 - 4) / 4] * 6
    assert advantage("sequence", ["a . a . a . a . d .", "c ."]) == pytest.approx([12 / 5 - 4 / 4] * 11)


def test_sentence_is_equations_11_and_15():
    # The greedy text earns 4 for its two words and its end, and 0 past that.
    assert advantage("sentence", ["a . b x .", "c ."]) == [1 - 4, 1 - 4, 2 - 4, 2, 2, 2]


def test_to_go_pays_for_the_sentence_and_all_later_ones():
    # After a full stop, the end of the text starts a third sentence, and so forgoes the greedy text's 8.
    assert advantage("to_go", ["a . b .", "c . a . d ."]) == [(3 - 13) / 4] * 2 + [(2 - 9) / 4] * 2 + [-8 / 4]
    assert advantage("to_go", ["a . b", "c . a . d ."])[-1] == (2 - 9) / 4


@pytest.mark.parametrize("credit", ["sequence", "to_go", "sentence"])
def test_whole_text_terms_go_to_every_token(credit):
    without = advantage(credit, ["a . b x .", "c ."])
    assert advantage(credit, ["a . b x .", "c ."], "steps+0.5*size") == [
        value + 0.5 * (5 - 2) for value in without
    ]


@pytest.mark.parametrize(("credit", "expected"), [("sequence", -1), ("to_go", -1), ("sentence", -4)])
def test_an_empty_text_pays_with_its_one_action(credit, expected):
    assert advantage(credit, ["", "c ."]) == [expected]


def test_subwords_take_their_words_credit_and_a_cut_text_has_no_end():
    assert advantage("sentence", ["a . b", ""], positions=[[0, 0, 1, 2, 2], []], lengths=[5, 1]) == [
        1,
        1,
        1,
        2,
        2,
    ]


def test_leave_one_out_compares_with_the_mean_of_the_other_samples():
    assert advantage("sequence", ["d", "a", "b"], baseline=minus_other_samples) == [(8 - 1.5) / 4] * 2
    values = torch.tensor([[1.0], [10.0], [2.0], [20.0], [6.0], [60.0]])
    assert minus_other_samples(values, batch=2).flatten().tolist() == [-3, -30, -1.5, -15, 4.5, 45]
    assert minus_greedy(values, batch=2).flatten().tolist() == [-5, -50, -4, -40]


def test_equation_17():
    assert joint_reward(0.5, [1.0, 4.0], [["a", "."], ["b", "x", "y", "."]]) == 0.5 * (2 * 1 + 4 * 4) / 6
    assert joint_reward(0.5, [], []) == 0
