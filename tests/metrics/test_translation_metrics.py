import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_coherence.errors import UserError
from fairseq_coherence.metrics.meteor import Meteor
from fairseq_coherence.metrics.missing import MissingMetric
from fairseq_coherence.metrics.ribes import align, ribes
from fairseq_coherence.metrics.unknown_words import mask_hypothesis, mask_reference
from fairseq_coherence.metrics.yisi import YiSi, yisi_score


def literal_alignment(hypothesis, reference):
    def starts(part, text):
        return [start for start in range(len(text)) if text[start : start + len(part)] == part]

    positions = []
    for word in range(len(hypothesis)):
        for context, left in itertools.product(range(len(hypothesis)), (True, False)):
            start = word - context if left else word
            part = hypothesis[start : start + context + 1]
            whole = start >= 0 and len(part) == context + 1
            if whole and len(starts(part, hypothesis)) == len(starts(part, reference)) == 1:
                positions.append(reference.index(part) + word - start)
                break
    return positions


@given(st.text("abc", max_size=10), st.text("abcd", max_size=10))
def test_ribes_aligns_as_the_literal_rule_does(hypothesis, reference):
    assert align(hypothesis, reference) == literal_alignment(hypothesis, reference)


@pytest.mark.parametrize(
    ("hypothesis", "reference", "expected"),
    [
        ("abcd", "abcd", 1),
        ("dcba", "abcd", 0),
        ("bacx", "abcde", 2 / 3 * 0.75**0.25 * math.exp(-0.25) ** 0.1),
        ("a", "a", 1),
        ("a", "ab", 0),
        ("", "ab", 0),
    ],
)
def test_ribes_worked_by_hand(hypothesis, reference, expected):
    assert ribes(hypothesis, reference) == pytest.approx(expected)


def test_meteor_matches_stems_and_synonyms():
    try:
        meteor = Meteor()
    except MissingMetric as advice:
        pytest.skip(str(advice))
    assert meteor.score(["the", "car", "stops"], ["the", "auto", "stopped"]) == pytest.approx(1 - 0.5 / 27)
    assert (
        meteor.score([], ["a"]) == meteor.score([mask_hypothesis("<unk>")], [mask_reference("<<unk>>")]) == 0
    )


def test_yisi_worked_by_hand():
    precision, recall = (1 + 3 * 0.5) / 4, (1 + 0.5 + 0) / 3
    found = yisi_score(np.array([[1, 0.2, 0], [0, 0.5, 0]]), np.array([1, 3]), np.ones(3))
    assert found == pytest.approx(precision * recall / (0.7 * precision + 0.3 * recall))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """An untrained BERT of eight positions, saved as a user's own folder would be."""
    transformers = pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("encoder")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdef"]
    (folder / "vocab.txt").write_text("\n".join(words))
    sizes = {
        "hidden_size": 16,
        "num_attention_heads": 2,
        "intermediate_size": 16,
        "max_position_embeddings": 8,
    }
    transformers.set_seed(0)
    config = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=4, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    return str(folder)


def test_yisi_over_an_encoder(encoder):
    yisi, long = YiSi(encoder), "a b c d e f " * 3
    pairs = [
        ("a b c", "a b c"),
        ("a b d", "a b c"),
        ("d e f", "a b c"),
        ("", "a"),
        (long, long),
        (long + "a", long + "b"),
    ]
    pairs.append((mask_hypothesis("<unk>"), mask_reference("<<unk>>")))
    same, near, far, empty, long_same, long_near, unknown = yisi.scores(*zip(*pairs, strict=True))
    assert same == pytest.approx(1) == long_same and 0.999 > near > far and long_near < 0.999
    assert empty == unknown == 0
    assert "layer-3" in yisi.signature


def test_a_wrong_encoder_or_layer_is_named(encoder, tmp_path):
    with pytest.raises(UserError, match="has 4 layers"):
        YiSi(encoder, layer=5)
    with pytest.raises(UserError, match="--yisi-encoder"):
        YiSi(str(tmp_path))


def test_a_looping_text_is_placed_by_contexts_that_reach_its_ends():
    looping = "stir the pot well .".split() * 400
    # A context is unique once it is too long to fit a period later or earlier.
    assert align(looping, looping) == [0, 1, 2, 3, 4, 1995, 1996, 1997, 1998, 1999]
