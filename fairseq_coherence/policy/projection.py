"""The output layer and its softmax in one step, for when only the chosen tokens' probabilities are needed.

The usual way makes four tensors of (tokens, vocabulary), and on a CPU passing over them costs as much as the
products do. This makes one, a block at a time while it is in the cache, and only multiplies by it afterwards.
"""

from typing import Any

import torch
from torch import Tensor

CPU_BLOCK = 384


def chosen_log_probs(features: Tensor, weight: Tensor, bias: Tensor, chosen: Tensor) -> Tensor:
    """`log_softmax(features @ weight.T + bias)` at `chosen`: (tokens,), in float32.

    Args:
        features: (tokens, size)
        weight: (vocabulary, size)
        bias: (vocabulary,), -inf for tokens that are ruled out
    """
    with torch.autocast(features.device.type, enabled=False):
        return _ChosenLogProbs.apply(features.to(weight.dtype), weight, bias, chosen)


class _ChosenLogProbs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, chosen: Tensor) -> Tensor:
        ctx.rows = CPU_BLOCK if features.is_cpu else len(features)
        blocks, totals, picked = [], [], []
        for inputs, columns in zip(features.split(ctx.rows), chosen.split(ctx.rows), strict=True):
            logits = torch.addmm(bias, inputs, weight.t()).float()
            logits -= logits.amax(1, keepdim=True)
            picked.append(logits.gather(1, columns.unsqueeze(1)).squeeze(1))
            totals.append(logits.exp_().sum(1))
            blocks.append(logits.to(weight.dtype))  # the probabilities, times their row's total
        total = torch.cat(totals)
        ctx.save_for_backward(features, weight, chosen, total, *blocks)
        return torch.cat(picked) - total.log()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """A logit's slope is 1 at the chosen token, less its probability. The two parts are taken apart."""
        features, weight, chosen, total, *blocks = ctx.saved_tensors
        scale = (-gradient / total).to(weight.dtype)
        gradient = gradient.to(weight.dtype)
        to_features = weight[chosen] * gradient.unsqueeze(1)
        to_weight = torch.zeros_like(weight).index_add_(0, chosen, features * gradient.unsqueeze(1))
        to_bias = weight.new_zeros(len(weight)).index_add_(0, chosen, gradient)
        parts = (tensor.split(ctx.rows) for tensor in (features, scale, to_features))
        for block, inputs, scales, to_inputs in zip(blocks, *parts, strict=True):
            to_inputs.addcmul_(block @ weight, scales.unsqueeze(1))
            to_weight.addmm_(block.t(), inputs * scales.unsqueeze(1))
            to_bias.addmv_(block.t(), scales)
        return to_features, to_weight, to_bias, None
