"""`--bf16` on CPUs and GPUs. fairseq's trainer can do it, but its parser takes the flag to mean a TPU.

As under `--fp16`, the model is in half precision and the optimiser keeps float32 weights.
"""

import argparse
import functools
import importlib.util
from typing import Any

import torch
from fairseq import options
from fairseq.models import BaseFairseqModel

from fairseq_coherence.errors import UserError

_parse = options.parse_args_and_arch
_prepare_for_inference = BaseFairseqModel.prepare_for_inference_


def _precision_flags(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("bf16", "fp16"):
        parser.add_argument(f"--{name}", f"--memory-efficient-{name}", action="store_true")
    for name in ("amp", "tpu"):
        parser.add_argument(f"--{name}", action="store_true")
    return parser.parse_known_args(argv)[0]


@functools.wraps(_parse)
def parse_args_and_arch(parser: Any, input_args: list[str] | None = None, *args: Any, **kwargs: Any) -> Any:
    given = _precision_flags(input_args)
    if given.bf16 and (given.fp16 or given.amp):
        raise UserError("choose one of --bf16, --fp16 and --amp")
    parsed = _parse(parser, input_args, *args, **kwargs)
    settings = parsed[0] if isinstance(parsed, tuple) else parsed  # a tuple under `parse_known`
    if getattr(settings, "bf16", False) and not given.tpu and not importlib.util.find_spec("torch_xla"):
        settings.tpu = False
    return parsed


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
