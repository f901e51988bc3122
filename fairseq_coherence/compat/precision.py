"""`--bf16` on CPUs and GPUs. fairseq's trainer can do it, but its parser takes the flag to mean a TPU.

As under `--fp16`, the model is in half precision and the optimiser keeps float32 weights.
"""

import argparse
import contextlib
import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from fairseq.models import BaseFairseqModel
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from fairseq_coherence.errors import UserError

_prepare_for_inference = BaseFairseqModel.prepare_for_inference_


def _precision_flags(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("bf16", "fp16"):
        parser.add_argument(f"--{name}", f"--memory-efficient-{name}", action="store_true")
    for name in ("amp", "tpu"):
        parser.add_argument(f"--{name}", action="store_true")
    return parser.parse_known_args(argv)[0]


def check_flags(argv: list[str]) -> None:
    given = _precision_flags(argv)
    if given.bf16 and (given.fp16 or given.amp):
        raise UserError("choose one of --bf16, --fp16 and --amp")


def keep_bf16_off_tpus(settings: argparse.Namespace, argv: list[str]) -> None:
    """Undo what fairseq's parser makes of `--bf16`."""
    wants_tpu = _precision_flags(argv).tpu
    if getattr(settings, "bf16", False) and not wants_tpu and not importlib.util.find_spec("torch_xla"):
        settings.tpu = False


def cast_if_asked(models: list[Any], overrides: dict[str, Any] | None) -> None:
    """Honour `--bf16` in fairseq-validate, which passes its flags to the loader as `overrides`."""
    if overrides and overrides.get("bf16"):
        for model in models:
            model.to(torch.bfloat16)


@functools.wraps(_prepare_for_inference)
def prepare_for_inference_(self: BaseFairseqModel, cfg: Any) -> None:
    if getattr(getattr(cfg, "common", None), "bf16", False):
        self.to(torch.bfloat16)
    _prepare_for_inference(self, cfg)


class Float32Sums(TorchFunctionMode):
    """Compute embeddings and layer norms in float32, and round only their outputs.

    Unlike CUDA's, torch's CPU kernels add up these gradients token by token in the parameters' precision. In
    bfloat16 such a sum stops growing after a few hundred tokens.
    """

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.embedding and torch.is_grad_enabled():
            ids, weight = args
            return func(ids, weight.float(), **kwargs).to(weight.dtype)
        if func is F.layer_norm and torch.is_grad_enabled():
            inputs, shape = args
            wide = {name: each.float() if isinstance(each, Tensor) else each for name, each in kwargs.items()}
            return func(inputs.float(), shape, **wide).to(inputs.dtype)
        return func(*args, **kwargs)


def training_context(trainer: Any) -> contextlib.AbstractContextManager:
    """What an update of fairseq's `trainer` runs in."""
    is_needed = trainer.cfg.common.bf16 and trainer.device.type == "cpu"
    is_needed = is_needed and not getattr(trainer.get_model(), "has_adapters", False)  # which freeze both
    return Float32Sums() if is_needed else contextlib.nullcontext()
