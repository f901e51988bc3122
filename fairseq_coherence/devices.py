"""What tensor code needs on a GPU: a `no_grad` that is safe under autocast, and copies that seldom wait."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from fairseq_coherence.errors import UserError


@contextlib.contextmanager
def without_gradients() -> Iterator[None]:
    """`torch.no_grad()` for a pass that runs inside a training step. It is a decorator too.

    Autocast caches its casts of the weights. In torch 2.6 a cast made under `no_grad` is handed to the next
    pass as well, and that weight then gets no gradient. So the cache is emptied on the way out.
    """
    try:
        with torch.no_grad():
            yield
    finally:
        torch.clear_autocast_cache()


def choose_device(name: str | None = None) -> torch.device:
    """The device of `--device`, or else a GPU if there is one. Each worker of `torchrun` takes its own."""
    if name in (None, "cuda") and torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    try:
        device = torch.device(name or "cpu")
        torch.zeros(1, device=device).tolist()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"--device {name} cannot be used: {str(error).splitlines()[0]:.200}") from None
    return device


def to_device(values: Any, device: torch.device | None, dtype: torch.dtype | None = None) -> Tensor:
    """Copy a list, an array or a CPU tensor to `device`, without waiting for the work that is queued there.

    `torch.tensor(values, device=device)` and `tensor.to(device)` both wait. On a CPU, arrays are not copied.
    """
    tensor = torch.as_tensor(values, dtype=dtype)
    if device is None or device == tensor.device:
        return tensor
    if device.type != "cuda" or not tensor.is_cpu:
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)


def to_lists(*tensors: Tensor) -> list[Any]:
    """`tolist()` of each of several tensors on one device, with one wait for all of them."""
    if len(tensors) < 2 or tensors[0].is_cpu:
        return [tensor.tolist() for tensor in tensors]
    as_bytes = [t.detach().contiguous().as_strided([t.numel()], [1]).view(torch.uint8) for t in tensors]
    copies = torch.cat(as_bytes).cpu().split([len(part) for part in as_bytes])
    # Cloned, because a wider type cannot be viewed at just any offset.
    return [
        copy.clone().view(tensor.dtype).view(tensor.shape).tolist()
        for copy, tensor in zip(copies, tensors, strict=True)
    ]


def trainers_device() -> torch.device | None:
    """Of this process, if a trainer of transformers or TRL runs in it. They keep it in accelerate's state."""
    state = sys.modules.get("accelerate.state")
    return state.PartialState().device if state and state.PartialState._shared_state else None
