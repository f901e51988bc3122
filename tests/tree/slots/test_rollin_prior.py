from collections import Counter

import pytest
import torch

from fairseq_coherence.tree.oracles import Oracle, find_oracle
from fairseq_coherence.tree.slots.rollin import roll_in_oracle, roll_in_policy
from tests.tree.small_trees import batch, network


@pytest.mark.parametrize("variant", ["lstm", "level-parallel"])
def test_with_rho_at_1_the_prior_rolls_in_alone(variant):
    net, targets = network(variant), batch([[4, 5, 6, 4, 7, 8], [8], [5, 5, 6]])
    last = Oracle("last", lambda choices: choices.valid.flip(1).cumsum(1).flip(1) == 1, uses_policy=False)
    assert roll_in_policy(net, net.encode(targets), targets, 1, prior=last) == roll_in_oracle(targets, last)


def test_rho_is_the_share_of_the_prior_s_choices():
    torch.manual_seed(0)
    net, targets = network("level-parallel"), batch([[4, 5, 6]] * 300)
    with torch.no_grad():
        net.output_bias[6] = 50
    trees = roll_in_policy(net, net.encode(targets), targets, 0.3, prior=find_oracle("left_right"))
    roots = Counter(tree.actions[0] for tree in trees)
    assert set(roots) == {4, 6} and roots[4] / 300 == pytest.approx(0.3, abs=0.1)
