"""Read a checkpoint without fairseq, and without running code from it."""

import argparse
import os
import pickle
from typing import Any

import numpy as np
import torch

from fairseq_coherence.errors import UserError

CHECKPOINT_FORMAT_VERSION = 1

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

# What was inspected and is not loaded yet, so that a file is vetted once however many checks look at it.
_vetted: dict[tuple[int, ...], dict[str, Any]] = {}


def _fingerprint(path: str | os.PathLike[str]) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def inspect_checkpoint(path: str | os.PathLike[str], again: bool = True) -> dict[str, Any]:
    """The checkpoint's contents, with its tensors left on disk. Never runs code from the file.

    Args:
        again: whether the file will be asked for again, and so is kept open
    """
    if not os.path.isfile(path):
        raise UserError(f"{path}: no such checkpoint file")
    if (fingerprint := _fingerprint(path)) in _vetted:
        return _vetted[fingerprint] if again else _vetted.pop(fingerprint)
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
    if again:
        _vetted[fingerprint] = state
    return state


def saved_settings(state: dict[str, Any], group: str) -> dict[str, Any]:
    """One group of a checkpoint's configuration, such as "task" or "model"."""
    return settings_of((state.get("cfg") or {}).get(group) or state.get("args"))


def settings_of(group: Any) -> dict[str, Any]:
    return vars(group) if isinstance(group, argparse.Namespace) else dict(group or {})


def task_name(state: dict[str, Any]) -> str | None:
    settings = saved_settings(state, "task")
    return settings.get("_name") or settings.get("task")


def check_version(path: str, state: dict[str, Any]) -> None:
    """Refuse a checkpoint of one of our tasks that a later release wrote."""
    version = state["task_state"]["format_version"]
    if version > CHECKPOINT_FORMAT_VERSION:
        raise UserError(f"{path} has format version {version}: upgrade fairseq-coherence to read it")


def taught_oracle(state: dict[str, Any]) -> str | None:
    """A tree policy's --oracle. Until `auto` has chosen, its policy decodes from left to right."""
    name = saved_settings(state, "criterion").get("oracle")
    return (state["task_state"]["chosen_oracle"] or "left_right") if name == "auto" else name
