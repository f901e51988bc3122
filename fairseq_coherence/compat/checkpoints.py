"""Load checkpoints safely, and say what is wrong when one does not fit."""

import argparse
import functools
import os
import pickle
from typing import Any

import numpy as np
import torch
from fairseq import checkpoint_utils

from fairseq_coherence.compat import precision, run_checks
from fairseq_coherence.errors import UserError

# torch 2.6 and later refuse the Namespace that fairseq stores. The guard itself stays on.
torch.serialization.add_safe_globals([argparse.Namespace])

# fairseq's --eval-bleu leaves arrays of numbers in the meters. NumPy 2 renamed their builders' module.
_builders: list[Any] = [np.zeros(0).__reduce__()[0], np.float64(0).__reduce__()[0]]
torch.serialization.add_safe_globals([np.ndarray, np.dtype])
torch.serialization.add_safe_globals([type(np.dtype(kind)) for kind in ("i4", "i8", "f4", "f8")])
torch.serialization.add_safe_globals(
    [
        (build, f"numpy.{core}.multiarray.{build.__name__}")
        for build in _builders
        for core in ("core", "_core")
    ]
)

_load_to_cpu = checkpoint_utils.load_checkpoint_to_cpu
_load_ensemble = checkpoint_utils.load_model_ensemble_and_task
load_checkpoint = checkpoint_utils.load_checkpoint  # a name of release 0.1

# What was inspected and is not loaded yet, so that a file is vetted once however many checks look at it.
_vetted: dict[tuple[int, ...], dict[str, Any]] = {}


def _fingerprint(path: str | os.PathLike[str]) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def inspect_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The checkpoint's contents, with its tensors left on disk. Never runs code from the file."""
    if not os.path.isfile(path):
        raise UserError(f"{path}: no such checkpoint file")
    if (fingerprint := _fingerprint(path)) in _vetted:
        return _vetted[fingerprint]
    try:
        with open(path, "rb") as file:
            zipped = file.read(2) == b"PK"
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=zipped)
    except PermissionError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except Exception as error:  # torch raises many kinds, depending on where the bytes stop making sense
        if zipped and isinstance(error, pickle.UnpicklingError):
            raise UserError(f"{path} holds objects that could run code, so it is not loaded") from None
        raise UserError(f"{path} is not a fairseq checkpoint, or it is cut short") from None
    if not isinstance(state, dict) or "model" not in state or not (state.get("cfg") or state.get("args")):
        raise UserError(f"{path} is not a fairseq checkpoint: it lacks a model or its configuration")
    _vetted[fingerprint] = state
    return state


def saved_settings(state: dict[str, Any], group: str) -> dict[str, Any]:
    """One group of a checkpoint's configuration, such as "task" or "model"."""
    return run_checks.settings_of((state.get("cfg") or {}).get(group) or state.get("args"))


def check_task(task: Any, path: str, state: dict[str, Any]) -> None:
    """Refuse a checkpoint of one of our tasks under another task, and the reverse."""
    if hasattr(task, "check_checkpoint"):
        task.check_checkpoint(path, state)
    elif task is not None and "format_version" in (state.get("task_state") or {}):
        name = saved_settings(state, "task").get("_name")
        raise UserError(f"{path} was trained with --task {name}: pass the same --task")


@functools.wraps(_load_to_cpu)
def load_checkpoint_to_cpu(path: str, *args: Any, **kwargs: Any) -> Any:
    # Some builds turn torch's guard off, so the file is vetted before they see it.
    if "://" not in str(path):
        inspect_checkpoint(path)
        _vetted.pop(_fingerprint(path), None)
    return _load_to_cpu(path, *args, **kwargs)


@functools.wraps(_load_ensemble)
def load_model_ensemble_and_task(
    filenames: list[str], arg_overrides: Any = None, task: Any = None, *args: Any, **kwargs: Any
) -> Any:
    suffix = kwargs.get("suffix", args[1] if len(args) > 1 else "")
    shards = kwargs.get("num_shards", args[2] if len(args) > 2 else 1)
    for name in filenames:
        path = checkpoint_utils.get_maybe_sharded_checkpoint_filename(str(name), suffix, 0, shards)
        if "://" not in path:
            check_task(task, path, inspect_checkpoint(path))
    loaded = _load_ensemble(filenames, arg_overrides, task, *args, **kwargs)
    precision.cast_if_asked(loaded[0], arg_overrides)
    return loaded
