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
    device = features.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    with torch.autocast(device, enabled=False):
        return _ChosenLogProbs.apply(features.to(dtype), weight, bias, chosen)


class _ChosenLogProbs(torch.autograd.Function):
    """Products are in the features' precision. The softmax and the sums over blocks are in float32."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, chosen: Tensor) -> Tensor:
        ctx.rows = CPU_BLOCK if features.is_cpu else len(features)
        weight, bias = weight.to(features.dtype), bias.to(features.dtype)
        log_probs, errors = [], []
        for inputs, columns in zip(features.split(ctx.rows), chosen[:, None].split(ctx.rows), strict=True):
            logits = torch.addmm(bias, inputs, weight.t()).float()
            logits -= logits.amax(1, keepdim=True)
            picked = logits.gather(1, columns)
            total = logits.exp_().sum(1, keepdim=True)
            log_probs.append(picked - total.log())
            # The probabilities, less 1 at the chosen token. Summed apart, the two would cancel only roughly.
            errors.append(logits.scatter_add_(1, columns, -total).mul_(1 / total).to(features.dtype))
        ctx.save_for_backward(features, weight, *errors)
        return torch.cat(log_probs)[:, 0]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, *errors = ctx.saved_tensors
        to_features = []
        to_weight = torch.zeros_like(weight, dtype=torch.float32)
        to_bias = to_weight.new_zeros(len(weight))
        for block, inputs, scales in zip(
            errors, features.split(ctx.rows), (-gradient).split(ctx.rows), strict=True
        ):
            to_features.append(block @ weight * scales[:, None])
            to_weight += block.t() @ (inputs * scales[:, None]).to(block.dtype)
            to_bias += scales @ block.float()
        return torch.cat(to_features), to_weight, to_bias, None
