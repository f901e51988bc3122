"""Checkpoints that release 0.2 wrote. Never remake these fixtures."""

from pathlib import Path

import pytest
import torch

from fairseq_coherence import load
from tests.recipe_run import weights
from tests.stories import STORIES, TEXTS

V2 = Path(__file__).parent / "fixtures" / "v2"


def assert_holds(teacher, checkpoint):
    """Each stored tensor is among the teacher's, under whatever name."""
    held = list(teacher.network.state_dict().values())
    stored = weights(checkpoint)
    assert stored
    for name, tensor in stored.items():
        assert any(each.shape == tensor.shape and torch.equal(each, tensor) for each in held), name


def test_a_teacher_with_a_plan_opens_whole_and_scores():
    teacher = load(V2 / "next_step_with_plan.pt")
    assert_holds(teacher, V2 / "next_step_with_plan.pt")
    text = "Heat the oil. Stir in the kale. Add salt to taste."
    (score,) = teacher.score_sentences([text], ["Leeks and kale soup | leeks; oil; kale"])
    assert score.end == pytest.approx(-1.238559, abs=1e-4)
    assert -8 < score.reward < 0 and len({step for _, step in score.sentences}) == 3


def test_an_adapted_english_opens_with_its_own_weights_and_scores(english):
    teacher = load(V2 / "adapted_english.pt")
    assert_holds(teacher, V2 / "adapted_english.pt")
    in_order, swapped = teacher.score(["Ann found a key. It was rusty.", "It was rusty. Ann found a key."])
    assert -8 <= swapped < in_order <= 0


def test_adapters_give_the_same_scores_on_their_model_after_it_has_moved(monkeypatch):
    monkeypatch.chdir(V2)
    scores = load("adapters.pt").score(list(STORIES), TEXTS)
    assert scores == pytest.approx([-102.21327, -101.74371, -49.27282], abs=1e-3)
