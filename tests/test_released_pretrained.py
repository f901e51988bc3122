"""Stored checkpoints of document generators and of Hugging Face models. Never remake these fixtures."""

from pathlib import Path

import pytest

from fairseq_coherence import load
from tests.stories import STORIES, TEXTS

V1 = Path(__file__).parent / "fixtures" / "v1"
SOURCES = list(STORIES)
TOKENISED = [
    "it ran to mr. lee . tom wouldn't follow !",
    "they burned . ann was sad . she went home .",
    "the café closed .",
]


@pytest.mark.parametrize(
    ("name", "texts", "scores"),
    [
        ("document_generation", TOKENISED, [-1.452725, -1.252439, -0.296563]),
        ("pretrained_encoder_decoder", TEXTS, [-0.504003, -0.523948, -0.127406]),
        # It was trained without its tokeniser's chat template and start token.
        ("pretrained_causal", TEXTS, [-0.062610, -0.061067, -0.021224]),
    ],
)
def test_a_version_1_generator_gives_the_same_texts_and_scores(name, texts, scores):
    writer = load(V1 / f"{name}.pt")
    assert writer.generate(SOURCES, max_len_b=40) == texts
    assert writer.score(SOURCES, TEXTS) == pytest.approx(scores, abs=1e-4)


def test_a_version_1_teacher_on_a_sentence_encoder_gives_the_same_scores(monkeypatch):
    monkeypatch.chdir(V1)  # it names its encoder's folder
    scores = load("sentence_encoder_teacher.pt").score(TEXTS, SOURCES)
    assert scores == pytest.approx([-1.544128, -2.248833, -8], abs=1e-4)  # the last has no order to judge
    (last,) = load("sentence_encoder_teacher.pt").score_sentences(TEXTS[2:], SOURCES[2:])
    steps = [*dict(last.sentences).values(), last.end]
    assert sum(steps) / len(steps) == pytest.approx(-2.423221, abs=1e-4)
