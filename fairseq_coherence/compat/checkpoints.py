"""Load checkpoints safely, and say what is wrong when one does not fit."""

import functools
from typing import Any

from fairseq import checkpoint_utils

from fairseq_coherence.compat import precision, stored_settings
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.checkpoints import inspect_checkpoint, saved_settings

_load_to_cpu = checkpoint_utils.load_checkpoint_to_cpu
_load_ensemble = checkpoint_utils.load_model_ensemble_and_task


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
        inspect_checkpoint(path, again=False)
    state = _load_to_cpu(path, *args, **kwargs)
    stored_settings.upgrade(state)
    return state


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
