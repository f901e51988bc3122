"""Self-critical training needs log-probabilities of the very distribution that was sampled."""

import math
from collections import Counter

import pytest
import torch

from fairseq_coherence.tree.slots.policy import TreePolicy
from tests.tree.small_trees import batch, network


@pytest.mark.parametrize("variant", ["lstm", "transformer-head", "level-parallel"])
@pytest.mark.parametrize("use_all_words", [False, True])
def test_log_probs_match_how_often_a_tree_is_drawn(variant, use_all_words):
    net, count = network(variant, vocabulary=6), 1500
    policy = TreePolicy(
        net, batch([[3, 4, 5, 4], [4, 4, 5]]), None, 0.6 if net.end_head else 0.5, use_all_words
    )
    rollouts = policy.roll_out(torch.ones(count + 2, dtype=torch.long), count, 1.5, max_tokens=2)
    log_probs = policy.log_probs(rollouts, 1.5)
    trees = list(map(tuple, rollouts.actions.tolist()))
    drawn, probability = (
        Counter(trees[:count]),
        dict(zip(trees, log_probs.sum(1).exp().tolist(), strict=True)),
    )
    assert 0.97 < sum(probability.values()) < 1.0001
    for tree, times in drawn.items():
        assert abs(times - count * probability[tree]) < 4 * math.sqrt(count * probability[tree]) + 2
    assert trees[-1] == trees[-2]  # the greedy rows
    assert all(sorted(text) == [4, 4, 5] if use_all_words else len(text) <= 2 for text in rollouts.texts)
    assert not log_probs[torch.arange(log_probs.size(1)) >= rollouts.lengths[:, None]].any()
    log_probs.sum().backward()
    assert net.embedding.weight.grad.isfinite().all() and net.embedding.weight.grad.any()
