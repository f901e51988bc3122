"""Frozen layers of a base model, and the adapters that are trained on them."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

RANK = 16
_ONEDNN_PAYS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


class FrozenLinear(nn.Module):
    weight: Tensor
    bias: Tensor | None

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.register_buffer("weight", linear.weight.detach(), persistent=False)
        self.register_buffer("bias", None if linear.bias is None else linear.bias.detach(), persistent=False)

    def forward(self, states: Tensor) -> Tensor:
        if torch.is_autocast_enabled(states.device.type):
            return F.linear(states, self.weight, self.bias)
        is_plain = states.is_cpu and not states.requires_grad and self.weight.dtype == torch.float32
        if is_plain and _ONEDNN_PAYS:
            return self._with_onednn(states)
        return F.linear(states.to(self.weight.dtype), self.weight, self.bias).to(states.dtype)

    def _with_onednn(self, states: Tensor) -> Tensor:
        """On AMD's processors with AVX-512, it is twice as fast as torch's default. With AVX2, slower."""
        rows = states.flatten(0, -2)
        # oneDNN keeps half a megabyte for each shape that it has seen, so it is shown few.
        step = 32 if len(rows) < 256 else 64
        filled = F.pad(rows, (0, 0, 0, -len(rows) % step))
        outputs = F.linear(filled.to_mkldnn(), self.weight, self.bias).to_dense()
        return outputs[: len(rows)].unflatten(0, states.shape[:-1])


class Adapter(nn.Module):
    """A change of low rank to a frozen layer's weight (Hu et al. 2022). It attaches itself to the layer."""

    def __init__(self, linear: FrozenLinear) -> None:
        super().__init__()
        outputs, inputs = linear.weight.shape
        self.down = nn.Parameter(torch.randn(RANK, inputs) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(outputs, RANK))
        self._linear = [linear]  # in a list, to stay out of the module tree
        self._hook = linear.register_forward_hook(self._add_change)

    @torch.no_grad()
    def merge(self) -> None:
        """Add the change to the layer's weight, which saves a tenth of the time. Training is then over."""
        (linear,) = self._linear
        linear.weight = linear.weight + self.up @ self.down / RANK**0.5
        self._hook.remove()

    def _add_change(self, linear: nn.Module, inputs: tuple[Tensor], outputs: Tensor) -> Tensor:
        narrow = F.linear(inputs[0], self.down) / RANK**0.5
        return outputs + F.linear(narrow, self.up)


def freeze(module: nn.Module) -> None:
    """Turn weights into buffers, which move with their owner but stay out of optimisers and checkpoints."""
    for name, child in list(module.named_children()):
        if isinstance(child, nn.Linear):
            setattr(module, name, FrozenLinear(child))
        else:
            freeze(child)
    for name, weight in list(module.named_parameters(recurse=False)):
        delattr(module, name)
        module.register_buffer(name, weight.detach(), persistent=False)


def multiply_in_bfloat16(network: nn.Module) -> None:
    """Twice as fast on a processor with such instructions. Scores then move in their second decimal."""
    for module in network.modules():
        if isinstance(module, FrozenLinear):
            module.to(torch.bfloat16)
