"""What a release stored must open in every later one. Never remake these fixtures: add a version."""

from pathlib import Path

import pytest

from fairseq_coherence import load
from tests.commands import generate, lines_of, train
from tests.recipe_run import TEACHER

V1 = Path(__file__).parent / "fixtures" / "v1"


def test_a_version_1_teacher_gives_the_same_reward():
    gold = (
        "Wash and chop the peppers. Warm the oil over medium heat. Fry the peppers until soft. "
        "Pour in the stock and bring to a boil. Stir in the kale, cover and simmer. Blend until smooth. "
        "Add salt to taste. Ladle into bowls."
    )
    reward = load(V1 / "order_teacher.pt").score(["Heat the oil. Add salt to taste. Serve hot."], [gold])
    assert reward == pytest.approx([-0.0700737], abs=1e-5)


@pytest.mark.parametrize(
    ("arch", "text"),
    [
        ("recipe_gru", "peel and chop the carrots . warm the stock and bring to"),
        ("recipe_checklist", "wash and chop the oil in a large pan and the kale"),
    ],
)
def test_a_version_1_generator_writes_the_same_text_and_reads_its_corpus_whole(arch, text):
    assert load(V1 / f"{arch}.pt").generate("Leeks and kale soup | leeks; oil; kale", max_len_b=12) == text
    output = generate(
        f"{V1}/recipes --task recipe_generation --path {V1}/{arch}.pt --gen-subset train --max-len-b 3"
    )
    assert [text for (text,) in lines_of(output, "T").values()] == (
        V1 / "recipes/train.ref"
    ).read_text().splitlines()


def test_a_version_1_corpus_of_documents_trains_a_teacher(tmp_path):
    logs = train(f"{V1}/documents {TEACHER} --max-epoch 1 --save-dir {tmp_path}")
    assert logs[-1]["train_bsz"] == "3"
    assert load(tmp_path / "checkpoint_best.pt").cleaned


@pytest.mark.parametrize(
    ("name", "listed", "steps"),
    [
        ("next_step", "oil; kale", [-1.4717748, -1.7741145, -2.0874033, -1.2560989]),
        (
            "next_step",
            "wash and chop the warm oil and stock with the kale",
            [-1.2504563, -2.521771, -3.0116763, -1.2054123],
        ),
        ("next_step_no_source", "", [-1.7056673, -2.2114379, -1.8284976, -1.0433848]),
    ],
)
def test_a_version_1_next_step_teacher_gives_the_same_scores(name, listed, steps, caplog):
    source = {"oil; kale": "Leeks and kale soup | leeks; oil; kale", "": None}.get(
        listed, f"Kale soup | leeks; {listed}"
    )
    text = "Heat the oil. Stir in the kale. Add salt to taste."
    (score,) = load(V1 / f"{name}.pt").score_sentences([text], [source])
    assert [*(reward for _, reward in score.sentences), score.end] == pytest.approx(steps, abs=1e-5)
    assert ("leaves out the rest" in caplog.text) == listed.startswith("wash")
