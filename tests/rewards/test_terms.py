import math

import numpy as np
import pytest
import torch

from fairseq_coherence import register_reward
from fairseq_coherence.errors import UserError
from fairseq_coherence.metrics.cider import CiderD
from fairseq_coherence.rewards import registry
from fairseq_coherence.rewards.formula import Formula, parse_formula
from fairseq_coherence.rewards.terms import Resources
from fairseq_coherence.rewards.texts import Texts
from fairseq_coherence.user_code import import_user_code

GOLD = "melt the butter . add rice .".split()
TRAINING = [GOLD, ["boil", "the", "rice", "."], ["serve", "."]]


@pytest.fixture(autouse=True)
def forget_registrations():
    yield
    registry.REGISTERED.clear()


def rewards(formula, *hypotheses, gold=GOLD):
    source = "pilaf | 1 tbsp butter ; 2 cups rice".split()
    texts = Texts([source], [gold], [text.split() for text in hypotheses], [0] * len(hypotheses), ".")
    return Formula(formula, Resources({}, lambda: TRAINING, 6, True))(texts).totals


def test_built_in_terms_by_hand():
    text = "melt the butter ."
    brevity = math.exp(1 - 7 / 4)
    assert rewards("bleu1", text, "") == pytest.approx([brevity, 0])
    assert rewards("bleu4", "melt rice butter .") == pytest.approx(
        [brevity * (2 / 4 * 1 / 3 * 1 / 2) ** 0.25]
    )
    assert rewards("rouge_l", text) == pytest.approx([2.44 * 4 / (4 + 1.44 * 7)])
    assert rewards("cider", text) == pytest.approx([CiderD(TRAINING).score(text.split(), GOLD)])
    assert rewards("chrf", " ".join(GOLD), "") == pytest.approx([1, 0])
    assert rewards("ingredient_coverage", text, " ".join(GOLD)) == [0.5, 1]
    assert rewards("2*bleu1 + -0.5*ingredient_coverage", text) == pytest.approx([2 * brevity - 0.25])


@pytest.mark.parametrize("term", ["bleu1", "rouge_l", "chrf"])
def test_an_unknown_word_is_no_match(term):
    assert rewards(term, "<unk>", gold=["<<unk>>"]) == pytest.approx([0], abs=1e-9)


def test_weights():
    assert parse_formula("a + 1e+1*b+.5 * c+a") == {"a": 2, "b": 10, "c": 0.5}


@pytest.mark.parametrize("formula", ["", "bleu4+", "bleu4*2", "2*", "1e999*bleu4", "bleu4,bleu1", "bleu5"])
def test_a_bad_formula_names_the_flag(formula):
    with pytest.raises(UserError, match="--reward"):
        rewards(formula, "a")


@pytest.mark.parametrize(
    "container", [list, tuple, np.array, torch.tensor, iter, lambda x: list(np.float32(x))]
)
def test_a_users_reward_sees_strings_and_may_return_any_sequence(container):
    seen = []

    @register_reward("mine")
    def mine(*texts):
        seen.extend(texts)
        return container([1.0, 2.0])

    assert rewards("mine", "a b", "c") == [1, 2]
    assert seen == [["pilaf | 1 tbsp butter ; 2 cups rice"] * 2, ["a b", "c"], [" ".join(GOLD)] * 2]


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ([1.0], "1 values for 2 hypotheses"),
        (None, "None for 2 hypotheses"),
        ([1.0, math.nan], "NaN.*'c'"),
        ([[1.0, math.inf], 0], "inf"),
        ([[1.0], [1.0]], "1 values for the 2 sentences of 'a . b'"),
        (["good", 1], "'good'"),
    ],
)
def test_a_bad_return_value_names_the_reward(returned, message):
    register_reward("mine")(lambda *texts: returned)
    with pytest.raises(UserError, match=f"reward mine returned {message}"):
        rewards("mine", "a . b", "c")


@pytest.mark.parametrize("name", ["bleu4", "two words", print])
def test_a_bad_name_is_refused(name):
    with pytest.raises(UserError):
        register_reward(name)


def test_a_function_of_other_arguments_is_refused():
    with pytest.raises(UserError, match="sources, hypotheses, references"):
        register_reward("mine")(lambda hypotheses, references: [])


def test_reward_modules_load_from_a_file_or_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("by_file", "by_name"):
        code = (
            f"from fairseq_coherence import register_reward\nregister_reward('{name}')(lambda s, h, r: [3])"
        )
        (tmp_path / f"{name}.py").write_text(code)
    (tmp_path / "broken.py").write_text("\ndef (")
    import_user_code("by_file.py", "--reward-module")
    import_user_code("by_name", "--reward-module")
    assert rewards("by_file+by_name", "a") == [6]
    for module in ("absent.py", "absent", "broken.py"):
        with pytest.raises(UserError, match=f"--reward-module .*{module}"):
            import_user_code(module, "--reward-module")
