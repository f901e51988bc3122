import pytest
import torch

from fairseq_coherence.tree.slots.top_words import top_words


@pytest.mark.parametrize(("words", "count"), [(1300, 5), (1280, 1), (1283, 3), (9, 9)])
def test_it_equals_topk(words, count):
    torch.manual_seed(0)
    scores = torch.randn(40, words + 3)[:, 3:]
    scores[0, -count:] += 9  # the best all at the end, and all in one block
    scores[1, :count] += 9
    torch.testing.assert_close(tuple(top_words(scores, count)), tuple(scores.topk(count)))
