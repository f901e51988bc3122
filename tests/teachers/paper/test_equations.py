import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_coherence.teachers.paper import objectives
from fairseq_coherence.teachers.paper.network import Documents, OrderEncoder
from fairseq_coherence.teachers.paper.teacher import PaperTeacher
from fairseq_coherence.teachers.paper.windows import Windows
from fairseq_coherence.text.subwords import Vocabulary
from tests import literal

WORDS = ["<s>", "<pad>", "</s>", "<unk>", ".", "!", *"abcdefgh"]
torch.manual_seed(0)
ENCODER = OrderEncoder(len(WORDS), 6, 5, dropout=0.3).eval().requires_grad_(False)
ENCODER.embedding.weight.normal_(std=0.5)
texts = st.lists(st.lists(st.integers(3, len(WORDS) - 1), min_size=1, max_size=4), max_size=9)


def teacher(order, **settings):
    return PaperTeacher(ENCODER, Vocabulary(WORDS), order, **settings)


def random_texts(*counts):
    draw = random.Random(0)
    return [[draw.choices(range(4, len(WORDS)), k=3) for _ in range(count)] for count in counts]


@settings(max_examples=25)
@given(
    st.lists(texts, min_size=1, max_size=4),
    st.lists(texts, min_size=2, max_size=2),
    st.sampled_from([(3, 6), (2, 2)]),
)
def test_rewards_match_equations_12_and_13(hypotheses, references, window):
    rows = [(row + 1) % 2 for row in range(len(hypotheses))]
    pairs = [(text, references[row]) for text, row in zip(hypotheses, rows, strict=True)]
    absolute = teacher("absolute").rewards(hypotheses, references, rows)
    assert absolute == pytest.approx([literal.absolute_reward(ENCODER, *pair) for pair in pairs], abs=1e-5)
    relative = teacher("relative", min_window=window[0], max_window=window[1]).rewards(
        hypotheses, references, rows
    )
    for rewards, pair in zip(relative, pairs, strict=True):
        assert rewards == pytest.approx(literal.relative_rewards(ENCODER, *pair, *window), abs=1e-5)


def test_a_texts_reward_is_divided_by_the_longer_text():
    gold = "a b . c . d e . f ."
    short, long = teacher("relative").score_sentences(["a b . c .", gold + " g . h ."], [gold, gold])
    assert short.sentences[0] == ("a b .", 0) and short.sentences[1][1] > 0
    assert short.reward == pytest.approx(short.sentences[1][1] / 4)
    assert [reward for _, reward in long.sentences[4:]] == [0, 0]
    assert long.reward == pytest.approx(teacher("relative").score([gold], [gold])[0] * 4 / 6)


def test_reversal_loss_matches_equations_4_and_6():
    corpus = random_texts(2, 8, 4)
    documents, sentences = Documents.of(corpus), [sentence for text in corpus for sentence in text]
    for windows in (Windows.whole(documents), Windows.sample(documents, 5, 3, 6, None)):
        spans = zip(windows.starts.tolist(), windows.lengths.tolist(), strict=True)
        expected = [
            literal.reversal_loss(ENCODER, sentences[start : start + length]) for start, length in spans
        ]
        torch.testing.assert_close(
            objectives.reversal_loss(ENCODER, documents, windows), torch.stack(expected)
        )


def test_sampling_reaches_every_window_of_3_to_6_sentences_and_no_other():
    windows = Windows.sample(Documents.of(random_texts(2, 8, 4)), 500, 3, 6, torch.Generator().manual_seed(0))
    expected = {(0, 2), (10, 3), (11, 3), (10, 4)}
    expected |= {(2 + start, length) for length in range(3, 7) for start in range(9 - length)}
    assert set(zip(windows.starts.tolist(), windows.lengths.tolist(), strict=True)) == expected


def test_a_shuffle_keeps_the_windows_sentences_in_another_order():
    windows = Windows(torch.tensor([0, 2, 7] * 30), torch.tensor([2, 5, 3] * 30))
    for order, start, length in zip(
        windows.shuffled(None).tolist(), windows.starts, windows.lengths, strict=True
    ):
        assert sorted(order[:length]) == list(range(start, start + length)) != order[:length]


def test_a_text_that_runs_against_the_others_is_inconsistent():
    (text,) = random_texts(3)
    documents = Documents.of([text, text, text[::-1], text])
    consistent = objectives.follows_common_direction(ENCODER, documents, Windows.whole(documents))
    assert consistent.tolist() == [True, True, False, True]


def test_contrastive_loss_is_infonce_in_which_a_repeated_window_is_no_negative(monkeypatch):
    monkeypatch.setattr(objectives, "WORD_DROPOUT", 0)
    first, second = random_texts(2, 2)  # two sentences have one shuffle: their reversal
    windows = Windows(torch.tensor([0, 0, 2]), torch.tensor([2, 2, 2]))
    expected = []
    for own, others in ((first, [second]), (first, [second]), (second, [first, first])):
        rivals = [own, own[::-1], own[::-1], *others]
        cosines = torch.stack(
            [literal.cosine(literal.f(ENCODER, own), literal.f(ENCODER, text)) for text in rivals]
        )
        expected.append(-torch.log_softmax(cosines / 0.1, dim=0)[0])
    losses = objectives.contrastive_loss(ENCODER, Documents.of([first, second]), windows)
    torch.testing.assert_close(losses, torch.stack(expected), atol=1e-4, rtol=1e-4)
