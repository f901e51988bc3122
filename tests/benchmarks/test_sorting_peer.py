import itertools
import random

import pytest
import torch

from benchmarks.sorting import Likelihood

transformers = pytest.importorskip("transformers")


class Letters:
    bos_token_id = 0

    def __call__(self, text):
        return {"input_ids": [1 + " abcd".index(letter) for letter in text]}


def test_a_search_that_keeps_every_order_finds_the_likeliest():
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=6, n_embd=16, n_layer=1, n_head=2, initializer_range=0.5)
    peer, draw = Likelihood(transformers.GPT2LMHeadModel(config).eval(), Letters(), 6), random.Random(0)
    for _ in range(8):
        story = ["".join(draw.choices("abcd", k=length)) for length in draw.sample(range(1, 7), 4)]
        best = max(peer.score(list(map(list, itertools.permutations(story)))))
        assert peer.score([peer.sort(story)]) == pytest.approx([best], abs=1e-3)
