import math

import pytest
import torch

from fairseq_coherence.compat.ngrams import block_repeated_ngrams


@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.parametrize("time", [0, 2, 3, 30])
def test_exactly_the_words_that_would_repeat_an_ngram_are_blocked(size, time):
    written = torch.randint(3, (20, time), generator=torch.Generator().manual_seed(1))
    blocked = block_repeated_ngrams(written, torch.full((20, 4), -1.0), size)
    for row, scores in zip(written.tolist(), blocked.tolist(), strict=True):
        seen = [row[start : start + size] for start in range(time - size + 1)]
        assert scores == [-math.inf if [*row, word][-size:] in seen else -1 for word in range(4)]


def test_a_forced_word_is_not_blocked():
    forced = torch.tensor([[-math.inf, -1.0]])
    assert block_repeated_ngrams(torch.tensor([[1, 1]]), forced, 2).equal(forced)
