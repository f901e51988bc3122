import pytest
import torch

from fairseq_coherence.sampling import draw, top_words


@pytest.mark.parametrize(("words", "count"), [(1300, 5), (1280, 1), (1283, 3), (9, 9)])
def test_top_words_equals_topk(words, count):
    torch.manual_seed(0)
    scores = torch.randn(40, words + 3)[:, 3:]
    scores[0, -count:] += 9  # the best all at the end, and all in one block
    scores[1, :count] += 9
    torch.testing.assert_close(tuple(top_words(scores, count)), tuple(scores.topk(count)))


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [2, 4, 1, 3]),
        ({"temperature": 0.5}, [4, 16, 1, 9]),
        ({"top_k": 3}, [2, 4, 0, 3]),
        ({"top_p": 0.6}, [0, 4, 0, 3]),
        ({"top_k": 1, "top_p": 0.6}, [0, 4, 0, 0]),
    ],
)
def test_draws_follow_the_distribution_within_its_limits(options, weights):
    torch.manual_seed(0)
    logits = torch.tensor([2.0, 4, 1, 3]).log().expand(5000, 4)
    counts = draw(logits, **options).bincount(minlength=4)
    assert (counts / 5000).tolist() == pytest.approx([each / sum(weights) for each in weights], abs=0.03)
    assert (counts > 0).tolist() == [each > 0 for each in weights]
