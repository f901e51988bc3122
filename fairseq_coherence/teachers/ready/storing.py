"""Where a pair teacher's weights come from: the package, a checkpoint, or a bare encoder."""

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
from fairseq_coherence.teachers.ready.base_models import ALBERT, FILES, BaseModel, fetch, open_tokenizer
from fairseq_coherence.teachers.ready.network import PairNetwork
from fairseq_coherence.teachers.ready.reading import PairReader

READY_NAME = "english"
READY_WEIGHTS = Path(__file__).with_name("english.safetensors")


class Stored(NamedTuple):
    """`description` names the base model. `weights` are those that were trained, or None before training."""

    description: dict[str, Any]
    weights: dict[str, Tensor] | None


class Start(NamedTuple):
    description: dict[str, Any]
    network: PairNetwork
    reader: PairReader


def is_ready_name(name: str) -> bool:
    """An existing file of that name wins."""
    return name == READY_NAME and not os.path.isfile(name)


def read_ready(path: Path = READY_WEIGHTS) -> Stored:
    with safe_open(path, "pt") as file:
        names = file.keys()
        weights = {name: file.get_tensor(name).float() for name in names}
        return Stored(json.loads(file.metadata()["description"]), weights)


def write_ready(stored: Stored, path: Path) -> None:
    """In float16, with nothing of the run that trained it."""
    weights = {name: tensor.half() for name, tensor in (stored.weights or {}).items()}
    with atomic_file(path) as file:
        file.buffer.write(save(weights, {"description": json.dumps(stored.description)}))


def of_checkpoint(state: dict[str, Any]) -> Stored | None:
    """None for a checkpoint of any other kind."""
    if description := (state.get("task_state") or {}).get("pair_encoder"):
        return Stored(
            description, {name.removeprefix("network."): each for name, each in state["model"].items()}
        )
    return None


def build(stored: Stored) -> Start:
    (folder,) = fetch(BaseModel(**stored.description))
    if json.loads((folder / "config.json").read_bytes()).get("model_type") != "albert":
        raise UserError(f"--pair-encoder {stored.description['name']} is no ALBERT model")
    network = PairNetwork(folder)
    if stored.weights is not None:
        network.load_state_dict(stored.weights)
    return Start(stored.description, network, PairReader(open_tokenizer(folder)))


def find(name: str) -> Stored:
    """The value of --pair-encoder, or of `teach --from`."""
    if is_ready_name(name):
        return read_ready()
    if os.path.isfile(name):
        state = inspect_checkpoint(name, again=False)
        if not (stored := of_checkpoint(state)):
            raise UserError(f"{name} was not adapted from {READY_NAME}, so no teacher can start from it")
        check_version(name, state)
        return stored
    if all(os.path.isfile(os.path.join(name, file)) for file in FILES):
        return Stored(BaseModel(os.path.abspath(name))._asdict(), None)
    if name == ALBERT.name:
        return Stored(ALBERT._asdict(), None)
    raise UserError(
        f"no teacher can start from {name}. Name {READY_NAME}, a checkpoint that was adapted from it, "
        f"{ALBERT.name}, or a folder with an ALBERT model's {', '.join(FILES)}."
    )
