import torch

from fairseq_coherence.policy.projection import CPU_BLOCK, chosen_log_probs


def test_values_and_gradients_match_a_plain_softmax():
    torch.manual_seed(0)
    tokens = 2 * CPU_BLOCK + 5
    leaves = features, weight, bias = [
        torch.randn(size, requires_grad=True) for size in ((tokens, 4), (9, 4), (9,))
    ]
    chosen, direction = torch.randint(1, 9, (tokens,)), torch.randn(tokens)
    masked = bias.index_fill(0, torch.tensor([0]), -torch.inf)
    fast = chosen_log_probs(features * 10, weight, masked, chosen)
    plain = (features * 10 @ weight.t() + masked).log_softmax(1)[torch.arange(tokens), chosen]
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)
    gradients = [
        torch.autograd.grad(result, leaves, direction, retain_graph=True) for result in (fast, plain)
    ]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)
