import json
import math
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider_scorer import CiderScorer
from pycocoevalcap.rouge.rouge import Rouge

from fairseq_coherence.metrics import cider
from fairseq_coherence.metrics.cider import CiderD
from fairseq_coherence.metrics.overlap import bleu, bleu_batch, rouge_l, rouge_l_batch

texts = st.lists(st.sampled_from(["a", "b", "c", "stir", "bake", "."]), max_size=14)
batches = st.lists(st.tuples(texts, texts), min_size=1, max_size=6)


def coco(texts):
    return {row: [" ".join(text)] for row, text in enumerate(texts)}


def coco_cider(hypotheses, references, documents, sigma):
    frequencies, scorer = CiderScorer(), CiderScorer(sigma=sigma)
    for document in documents:
        frequencies += ("", [" ".join(document)])
    frequencies.compute_doc_freq()
    scorer.document_frequency = frequencies.document_frequency
    for hypothesis, reference in zip(hypotheses, references, strict=True):
        scorer += (" ".join(hypothesis), [" ".join(reference)])
    while scorer.size() < len(documents):  # it takes the number of documents from its batch
        scorer += ("", [""])
    return scorer.compute_cider()[: len(hypotheses)]


def assert_same_as_coco(hypotheses, references, documents, sigma):
    _, by_order = Bleu(4).compute_score(coco(references), coco(hypotheses), verbose=0)
    for order, expected in enumerate(by_order, start=1):
        assert bleu_batch(hypotheses, references, order) == pytest.approx(expected, abs=1e-9)
    _, expected = Rouge().compute_score(coco(references), coco(hypotheses))
    assert rouge_l_batch(hypotheses, references) == pytest.approx(expected, abs=1e-9)
    expected = coco_cider(hypotheses, references, documents, sigma)
    assert CiderD(documents, sigma).score_batch(hypotheses, references) == pytest.approx(expected, abs=1e-9)


@given(batches, st.lists(texts, min_size=6, max_size=9), st.sampled_from([6.0, 1.5]))
def test_each_example_equals_pycocoevalcap(pairs, documents, sigma):
    assert_same_as_coco(*zip(*pairs, strict=True), documents, sigma)


def test_real_recipes_equal_pycocoevalcap(shared_data, monkeypatch):
    monkeypatch.setattr(cider, "_DOCUMENTS_AT_ONCE", 7)
    lines = (shared_data / "recipes/valid.jsonl").read_text(encoding="utf-8").splitlines()[:60]
    recipes = [json.loads(line)["instructions"].lower().split() for line in lines]
    references = recipes[:20]
    hypotheses = [gold[:30] + other[30:] for gold, other in zip(references, recipes[20:], strict=False)]
    assert_same_as_coco(hypotheses, references, recipes[10:], 40.0)


@given(batches)
def test_a_batch_equals_its_rows(pairs):
    hypotheses, references = zip(*pairs, strict=True)
    scorer = pickle.loads(pickle.dumps(CiderD(iter(references))))
    assert bleu_batch(hypotheses, references, 4, True) == pytest.approx([bleu(*p, 4, True) for p in pairs])
    assert rouge_l_batch(hypotheses, references) == pytest.approx([rouge_l(*p) for p in pairs])
    assert scorer.score_batch(hypotheses, references) == pytest.approx([scorer.score(*p) for p in pairs])


def test_smoothing_adds_one_above_unigrams():
    expected = (3 / 4 * 2 / 4 * 1 / 3 * 1 / 2) ** (1 / 4) * math.exp(1 - 5 / 4)
    assert bleu("abxd", "abcde", 4, smooth=True) == pytest.approx(expected)
    assert bleu("", "abcde", 4, smooth=True) == 0


def test_any_hashable_token_matches_only_itself():
    assert rouge_l(["a", -1], [97, -2]) == 0
    assert bleu([("a", 1), 2], [("a", 1), 2], 2) == pytest.approx(1)


def test_words_outside_the_documents_stay_distinct():
    scorer = CiderD([["a"], ["b"]])
    assert scorer.score(["x"], ["y"]) == 0
    assert scorer.score(["x"], ["x"]) == pytest.approx(2.5)


def test_an_empty_batch_works_and_unequal_ones_are_refused():
    assert len(bleu_batch([], [], 4)) == len(CiderD([["a"]]).score_batch([], [])) == 0
    with pytest.raises(ValueError, match="1 hypotheses but 2 references"):
        bleu_batch(["a"], ["a", "b"], 1)


def test_ciders_length_penalty_follows_the_references_length():
    captions, stories = ([[f"{row}-{n}" for n in range(words)] for row in range(3)] for words in (8, 100))
    assert (CiderD(captions).sigma, CiderD(stories).sigma) == (6, 60)
    assert (
        CiderD(stories).score(stories[0][:70], stories[0])
        > 7
        > 0.01
        > CiderD(stories, 6).score(stories[0][:70], stories[0])
    )
