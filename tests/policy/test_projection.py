import pytest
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


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.02), (torch.float16, 0.003)])
def test_gradients_of_8000_tokens_hold_in_half_precision(dtype, tolerance, autocast):
    """As in a trained model, tokens are chosen about as often as predicted, so the sums nearly cancel."""
    torch.manual_seed(0)
    rounded = [tensor.to(dtype) for tensor in (torch.randn(8000, 4), torch.randn(9, 4), torch.arange(9.0))]
    features, weight, bias = exact = [tensor.float().requires_grad_() for tensor in rounded]
    plain = (features @ weight.t() + bias).log_softmax(1)
    chosen = plain.exp().multinomial(1)
    scale = 128  # fairseq's first loss scale under --fp16
    expected = torch.autograd.grad(scale * plain.gather(1, chosen).sum(), exact)
    leaves = exact if autocast else [tensor.requires_grad_() for tensor in rounded]
    with torch.autocast("cpu", dtype, enabled=autocast):
        log_probs = chosen_log_probs(*leaves, chosen[:, 0])
    assert log_probs.dtype == torch.float32
    for found, wanted in zip(torch.autograd.grad(scale * log_probs.sum(), leaves), expected, strict=True):
        assert (found - wanted).norm() < tolerance * wanted.norm()
