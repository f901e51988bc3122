"""The decoder's recurrence (Bosselut et al. 2018, Eq. 7 to 9): a GRU that reads a gated context.

The gate depends on the state, so torch's fused GRU cannot run it. Under autograd, a Python loop would add
up every weight's gradient once a step. Here the loop carries the state alone, in both directions, and all
else is a few large products outside it.

One row of activations is laid out as [recurrent candidate | gate | reset | update | candidate]. The state
feeds the first four blocks, and the gated context the last three.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class GatedGRU(nn.Module):
    def __init__(self, input_size: int, context_size: int, hidden_size: int) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.from_input = nn.Linear(input_size, context_size + 3 * hidden_size)
        self.from_state = nn.Parameter(torch.empty(context_size + 3 * hidden_size, hidden_size))
        self.from_context = nn.Parameter(torch.empty(3 * hidden_size, context_size))
        self.candidate_bias = nn.Parameter(torch.empty(hidden_size))
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -(hidden_size**-0.5), hidden_size**-0.5)

    def forward(self, inputs: Tensor, rows_at_step: list[int], context: Tensor, state: Tensor) -> Tensor:
        """All states, (tokens, hidden), packed like `inputs`.

        Args:
            inputs: (tokens, input), step after step, with the longest rows first in each
            context: (batch, context), h^e
            state: (batch, hidden)
        """
        dtype = self.from_state.dtype  # the loop stays in the weights' precision under autocast
        return _Recurrence.apply(
            self.from_input(inputs).to(dtype),
            context.to(dtype),
            state.to(dtype),
            self.from_state,
            self.from_context,
            self.candidate_bias,
            rows_at_step,
        )

    def step(self, inputs: Tensor, context: Tensor, state: Tensor) -> Tensor:
        """The next state, (batch, hidden)."""
        size = self.hidden_size
        gate, *from_input = self.from_input(inputs).split([context.size(1), 2 * size, size], dim=1)
        candidate, gate_from_state, switches = F.linear(state, self.from_state).split(
            [size, context.size(1), 2 * size], dim=1
        )
        from_context = F.linear((gate + gate_from_state).sigmoid() * context, self.from_context)
        reset, update = (from_input[0] + switches + from_context[:, : 2 * size]).sigmoid().chunk(2, dim=1)
        candidate = (
            from_input[1] + from_context[:, 2 * size :] + reset * (candidate + self.candidate_bias)
        ).tanh()
        return candidate + update * (state - candidate)


class _Blocks:
    """Views of the blocks of (tokens, activations)."""

    def __init__(self, activations: Tensor, size: int) -> None:
        self.fed_by_state = activations[:, :-size]
        self.fed_by_context = activations[:, -3 * size :]
        self.recurrent = activations[:, :size]
        self.gate = activations[:, size : -3 * size]
        self.switches = activations[:, -3 * size : -size]
        self.reset, self.update, self.candidate = self.fed_by_context.chunk(3, dim=1)


def _by_step(rows_at_step: list[int], *tensors: Tensor) -> list[tuple[Tensor, ...]]:
    return list(zip(*(tensor.split(rows_at_step) for tensor in tensors), strict=True))


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        from_input: Tensor,
        context: Tensor,
        state: Tensor,
        from_state: Tensor,
        from_context: Tensor,
        candidate_bias: Tensor,
        rows_at_step: list[int],
    ) -> Tensor:
        tokens, size = len(from_input), state.size(1)
        activations = torch.cat([candidate_bias.expand(tokens, size), from_input], dim=1)
        blocks = _Blocks(activations, size)
        gated, states = context.new_empty(tokens, context.size(1)), state.new_empty(tokens, size)
        state_weight, context_weight = from_state.t().contiguous(), from_context.t().contiguous()
        previous, live_context = [], context
        views = (blocks.fed_by_state, blocks.fed_by_context, blocks.recurrent, blocks.gate, blocks.switches)
        steps = _by_step(rows_at_step, *views, blocks.reset, blocks.update, blocks.candidate, gated, states)
        for by_state, by_context, recurrent, gate, switches, reset, update, candidate, z, output in steps:
            if len(output) < len(state):
                state, live_context = state[: len(output)], context[: len(output)]
            previous.append(state)
            by_state.addmm_(state, state_weight)
            torch.mul(gate.sigmoid_(), live_context, out=z)  # Eq. 7 and 8
            by_context.addmm_(z, context_weight)  # Eq. 9
            switches.sigmoid_()
            state = torch.lerp(candidate.addcmul_(reset, recurrent).tanh_(), state, update, out=output)
        ctx.save_for_backward(activations, gated, torch.cat(previous), from_state, from_context)
        ctx.rows_at_step = rows_at_step
        return states

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        activations, gated, previous, from_state, from_context = ctx.saved_tensors
        size, batch = previous.size(1), ctx.rows_at_step[0]
        gradients = torch.empty_like(activations)
        value, slope = _Blocks(activations, size), _Blocks(gradients, size)

        # First the slopes that do not depend on the gradient that arrives. The loop multiplies that in.
        kept = 1 - value.update
        torch.mul(kept, 1 - value.candidate.square(), out=slope.candidate)
        torch.mul(previous - value.candidate, kept.mul_(value.update), out=slope.update)
        torch.mul(slope.candidate, value.reset, out=slope.recurrent)
        torch.mul(slope.recurrent * value.recurrent, 1 - value.reset, out=slope.reset)
        torch.addcmul(gated, gated, value.gate, value=-1, out=slope.gate)

        state_gradient = previous.new_zeros(batch, size)
        context_gradient = gated.new_zeros(batch, gated.size(1))
        views = (slope.fed_by_state, slope.fed_by_context, slope.fed_by_context.unflatten(1, (3, size)))
        steps = _by_step(
            ctx.rows_at_step, *views, slope.recurrent, slope.gate, value.gate, value.update, output_gradient
        )
        for by_state, by_context, by_block, recurrent, gate_slope, gate, update, arriving in reversed(steps):
            carried = state_gradient[: len(arriving)].add_(arriving)
            recurrent.mul_(carried)
            by_block.mul_(carried.unsqueeze(1))
            gated_gradient = by_context @ from_context
            gate_slope.mul_(gated_gradient)
            context_gradient[: len(arriving)].addcmul_(gated_gradient, gate)
            carried.mul_(update).addmm_(by_state, from_state)
        return (
            gradients[:, size:],
            context_gradient,
            state_gradient,
            slope.fed_by_state.t() @ previous,
            slope.fed_by_context.t() @ gated,
            slope.recurrent.sum(0),
            None,
        )
