"""Rebuild a task and its model from a checkpoint alone."""

import os
from typing import Any, NamedTuple

import torch
from fairseq import checkpoint_utils, models, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

from fairseq_coherence.compat.checkpoints import check_task
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.checkpoints import inspect_checkpoint, saved_settings, task_name, taught_oracle
from fairseq_coherence.tree.oracles import is_oracle

PathLike = str | os.PathLike[str]


def restore(path: PathLike, data: PathLike | None = None) -> tuple[Any, Any]:
    """The task, and the model: frozen, without dropout, on the CPU."""
    path = os.fspath(path)
    saved = inspect_checkpoint(path)
    carries_dictionaries = "dictionaries" in (saved.get("task_state") or {})
    if data is None and not carries_dictionaries:
        raise UserError(
            f"{path} is a checkpoint of --task {task_name(saved)}, which stores no dictionaries: "
            "use load(path, data=folder)"
        )
    state = checkpoint_utils.load_checkpoint_to_cpu(path)
    cfg = convert_namespace_to_omegaconf(state["args"]) if state.get("args") else state["cfg"]
    if data is not None:
        cfg.task.data = os.fspath(data)
    task = tasks.setup_task(cfg.task)
    if carries_dictionaries:
        task.check_checkpoint(path, state)
        task.load_state_dict(state["task_state"])
    with torch.random.fork_rng(devices=[]):  # the first weights must not use up the caller's random numbers
        model = task.build_model(cfg.model, from_checkpoint=True)
    return task, _frozen(model, path, state["model"], cfg.model)


def _frozen(model: Any, path: str, weights: dict[str, Any], model_cfg: Any) -> Any:
    try:
        model.load_state_dict(weights, strict=True, model_cfg=model_cfg)
    except RuntimeError as error:  # fairseq's own tasks store no dictionaries to compare beforehand
        raise UserError(
            f"{path} does not fit its model: was it trained with other dictionaries than this corpus's?"
        ) from error
    return model.eval().requires_grad_(False)


def load_frozen_model(path: str, task: Any) -> Any:
    """A model for a task that is set up already."""
    state = checkpoint_utils.load_checkpoint_to_cpu(path)
    check_task(task, path, state)
    with torch.random.fork_rng(devices=[]):
        model = models.build_model(state["cfg"].model, task, from_checkpoint=True)
    return _frozen(model, path, state["model"], state["cfg"].model)


class SupervisedOracle(NamedTuple):
    """What a tree policy's supervised term imitates."""

    name: str
    depth_cost: float = 0.0


def supervised_oracle(path: str | None, asked: str | None) -> SupervisedOracle:
    """The oracle that was asked for, or else the one under which the model of `path` keeps its order."""
    if asked == "annealed":
        raise UserError(
            "--supervised-oracle annealed needs a schedule, which scst_teacher has not: "
            "use coaching, where annealing ends, or uniform, where it starts"
        )
    name, depth_cost, seen = asked, None, set()
    # Back through earlier fine-tuning, to the imitation that set these.
    while depth_cost is None and path and path not in seen and os.path.isfile(path):
        seen.add(path)
        state = inspect_checkpoint(path)
        settings = saved_settings(state, "criterion")
        name = name or settings.get("supervised_oracle") or taught_oracle(state)
        if "oracle" in settings:
            depth_cost = settings.get("depth_cost") or 0.0
        path = saved_settings(state, "checkpoint").get("finetune_from_model")
    name = name if name and name != "annealed" else "coaching"
    if not asked and not is_oracle(name):  # a checkpoint must not make us import the module that it names
        raise UserError(
            f"--finetune-from-model was trained with your own oracle {name}: "
            "give its file with --reward-module, or choose another with --supervised-oracle"
        )
    return SupervisedOracle(name, depth_cost or 0.0)
