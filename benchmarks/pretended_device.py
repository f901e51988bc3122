"""A GPU pretended on the CPU: it refuses to mix devices, and counts what would make the host wait.

It sees forward passes only, and knows of the waits that torch documents, not of those inside a kernel.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE, HOST = torch.device("cuda", 0), torch.device("cpu")
PROPERTIES = {"device": DEVICE, "is_cpu": False, "is_cuda": True}
# These hand values to Python.
READS = {"tolist", "item", "equal", "allclose", "__bool__", "__int__", "__float__", "__index__"}
# The size of their result depends on the values.
SIZED_BY_VALUES = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
FROM_PYTHON = {"tensor", "as_tensor", "new_tensor"}
# These take tensors from both sides: a packed sequence keeps its lengths on the host.
PACKING = {"_pack_padded_sequence", "_pad_packed_sequence"}
MAY_MIX = PACKING | {"gru", "lstm", "__set__", "_has_compatible_shallow_copy_type"}


class PretendedDevice(TorchFunctionMode):
    """Inside this mode, tensors given to `place` and all that come from them claim to be on `DEVICE`."""

    def __init__(self) -> None:
        super().__init__()
        self.reset()

    def reset(self) -> None:
        self.to_host: Counter[str] = Counter()  # reads, by function
        self.to_device: Counter[str] = Counter()  # blocking copies
        self.bytes_to_host = 0

    @property
    def waits(self) -> int:
        return self.to_host.total() + self.to_device.total()

    def place(self, values: Any) -> Any:
        """Tag modules and tensors, which may be nested. The tag is on the storage, so views share it."""
        for leaf in tree_leaves(values):
            for tensor in [*leaf.parameters(), *leaf.buffers()] if isinstance(leaf, nn.Module) else [leaf]:
                if isinstance(tensor, Tensor):
                    tensor.untyped_storage().pretended_by = self
        return values

    def holds(self, value: Any) -> bool:
        return isinstance(value, Tensor) and getattr(value.untyped_storage(), "pretended_by", None) is self

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__, dict(kwargs or {})
        if name == "__get__":
            attribute = func.__self__.__name__
            return PROPERTIES[attribute] if attribute in PROPERTIES and self.holds(args[0]) else func(*args)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, *args, **kwargs)
        if name == "pin_memory":
            return args[0].clone()
        if name == "_cudnn_rnn_flatten_weight":  # which only a CUDA build of torch calls
            return None
        if name == "_parse_to":
            return func(*args, **kwargs)

        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        on_device = any(map(self.holds, tensors))
        if kwargs.get("device") is not None:
            on_device, kwargs["device"] = torch.device(kwargs["device"]).type == DEVICE.type, HOST
        elif on_device:
            self._check(name, args, kwargs, tensors)
        if on_device and name in FROM_PYTHON and not self.holds(args[-1]):
            self.to_device[name] += 1
            return self.place(func(*args, **kwargs).clone())
        result = func(*args, **kwargs)
        if on_device and name not in READS and name != "copy_":
            self.place(result[0] if name in PACKING else result)
        return result

    def _move(self, name: str, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if name in ("cpu", "cuda"):
            args = (name,)
        copy = kwargs.pop("copy", False)
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        was_there = self.holds(tensor)
        goes_there = was_there if device is None else device.type == DEVICE.type or any(map(self.holds, args))
        moved = tensor.to(dtype or tensor.dtype, copy=copy or was_there != goes_there)
        if was_there and not goes_there:
            self._read(name, tensor)
        elif goes_there and not was_there and not non_blocking:
            self.to_device[name] += 1
        return self.place(moved) if goes_there else moved

    def _check(self, name: str, args: Any, kwargs: dict[str, Any], tensors: list[Tensor]) -> None:
        """Count or refuse a call that has an argument on the device."""
        from_host = [
            tensor for tensor in tensors if not self.holds(tensor) and tensor.dim() and tensor.numel()
        ]
        if name in ("__getitem__", "__setitem__") and self.holds(args[0]):
            for index in args[1] if isinstance(args[1], tuple) else [args[1]]:
                if isinstance(index, list) or any(index is tensor for tensor in from_host):
                    self.to_device[name] += 1
                elif self.holds(index) and (index.dtype == torch.bool or not index.dim()):
                    is_masked_fill = index is args[1] and len(args) == 3 and not torch.is_tensor(args[2])
                    self.to_host[name] += not is_masked_fill
            self.to_device[name] += any(args[-1] is tensor for tensor in from_host) and len(args) == 3
        elif name == "copy_" and from_host:
            if self.holds(args[0]):
                self.to_device[name] += not kwargs.get("non_blocking")
            else:
                self._read(name, args[1])
        elif name in ("numpy", "__array__") or (from_host and name not in MAY_MIX | FROM_PYTHON):
            raise RuntimeError(f"{name} mixes the host and the device")
        elif name in READS:
            self._read(name, args[0])
        elif name in SIZED_BY_VALUES or (name == "where" and len(args) == 1):
            self.to_host[name] += 1
        elif name == "repeat_interleave" and "output_size" not in kwargs:
            self.to_host[name] += len(args) == 1 or len(tensors) == 2

    def _read(self, name: str, tensor: Tensor) -> None:
        self.to_host[name] += 1
        self.bytes_to_host += tensor.nbytes
