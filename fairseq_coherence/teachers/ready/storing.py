"""Where a ready teacher's weights come from: the package, a checkpoint, or a bare encoder.

They are in two parts. The order network is what `teach --from` adapts. The checker is all the rest.
"""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.atomic import atomic_file
from fairseq_coherence.files.checkpoints import check_version, inspect_checkpoint
from fairseq_coherence.teachers.ready.base_models import ALBERT, FILES, BaseModel

READY_NAME = "english"
ORDER_WEIGHTS = Path(__file__).with_name("english.safetensors")
CHECKER_WEIGHTS = Path(__file__).with_name("checker.safetensors")


class Stored(NamedTuple):
    """`description` names the base models. `weights` are those that were trained, or None before training."""

    description: dict[str, Any]
    weights: dict[str, Tensor] | None


class Parts(NamedTuple):
    order: Stored
    checker: Stored


def is_ready_name(name: str) -> bool:
    """An existing file of that name wins."""
    return name == READY_NAME and not os.path.isfile(name)


def read_ready() -> Parts:
    return Parts(read(ORDER_WEIGHTS), read(CHECKER_WEIGHTS))


def read(path: Path) -> Stored:
    with safe_open(path, "pt") as file:
        names = file.keys()
        weights = {name: file.get_tensor(name).float() for name in names}
        return Stored(json.loads(file.metadata()["description"]), weights)


def write(stored: Stored, path: Path) -> None:
    """In float16, with nothing of the run that trained it."""
    weights = {name: tensor.half().contiguous() for name, tensor in (stored.weights or {}).items()}
    with atomic_file(path) as file:
        file.buffer.write(save(weights, {"description": json.dumps(stored.description)}))


def as_task_state(parts: Parts) -> dict[str, Any]:
    """What a checkpoint holds beside its model, so that no later release changes its calibration."""
    return {"pair_encoder": parts.order.description, "checker": parts.checker._asdict()}


def of_task_state(saved: dict[str, Any], order_weights: dict[str, Tensor] | None = None) -> Parts | None:
    """None for a teacher of any other kind. Release 0.2 stored no checker, and gets the package's."""
    if not saved.get("pair_encoder"):
        return None
    checker = Stored(**saved["checker"]) if "checker" in saved else read(CHECKER_WEIGHTS)
    return Parts(Stored(saved["pair_encoder"], order_weights), checker)


def of_checkpoint(state: dict[str, Any]) -> Parts | None:
    weights = {name.removeprefix("network."): each for name, each in state["model"].items()}
    return of_task_state(state.get("task_state") or {}, weights)


def find(name: str) -> Parts:
    """The value of --pair-encoder, or of `teach --from`."""
    if is_ready_name(name):
        return read_ready()
    if os.path.isfile(name):
        state = inspect_checkpoint(name, again=False)
        if not (parts := of_checkpoint(state)):
            raise UserError(f"{name} was not adapted from {READY_NAME}, so no teacher can start from it")
        check_version(name, state)
        return parts
    is_folder = all(os.path.isfile(os.path.join(name, file)) for file in FILES)
    if is_folder or name == ALBERT.name:
        albert = BaseModel(os.path.abspath(name)) if is_folder else ALBERT
        return Parts(Stored(albert._asdict(), None), read(CHECKER_WEIGHTS))
    raise UserError(
        f"no teacher can start from {name}. Name {READY_NAME}, a checkpoint that was adapted from it, "
        f"{ALBERT.name}, or a folder with an ALBERT model's {', '.join(FILES)}."
    )
