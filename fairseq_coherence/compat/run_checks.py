"""Mistakes that fairseq lets pass in silence, or finds only after an epoch."""

import argparse
import logging
import re
from typing import Any

from fairseq_coherence.errors import UserError

logger = logging.getLogger(__name__)

_HIGHER_IS_BETTER = ("bleu", "joint_reward", "greedy_reward", "accuracy", "margin", "consistency")
# The settings of fairseq's own models come mixed with all other flags.
_SHAPING = re.compile(r"(encoder|decoder|share)_|activation_fn")
_FREE_TO_CHANGE = re.compile(r"^_|dropout|layerdrop|_path$|_to_keep$|freeze")


def settings_of(group: Any) -> dict[str, Any]:
    return vars(group) if isinstance(group, argparse.Namespace) else dict(group or {})


def is_ours(thing: Any) -> bool:
    return type(thing).__module__.startswith("fairseq_coherence.")


def _flag(name: str, value: Any) -> str:
    flag = "--" + name.replace("_", "-")
    return {"True": flag, "False": f"no {flag}"}.get(str(value), f"{flag} {value}")


def model_differences(trainer: Any, saved: dict[str, Any]) -> list[str]:
    """The saved model's flags that this run does not repeat. Some change no tensor's shape."""
    current = settings_of(trainer.cfg.model)
    if saved.get("_name") != current.get("_name") and is_ours(trainer.get_model()):
        return [_flag("arch", saved.get("_name"))]
    return [
        _flag(name, value)
        for name, value in saved.items()
        if (is_ours(trainer.get_model()) or _SHAPING.match(name)) and not _FREE_TO_CHANGE.search(name)
        if str(current.get(name, value)) != str(value)
    ]


def check_same_objective(trainer: Any, path: str, task: dict[str, Any], criterion: dict[str, Any]) -> None:
    """A resumed run keeps its best score, which means nothing under another objective."""
    saved = {**task, **criterion}
    current = {**settings_of(trainer.cfg.task), **settings_of(trainer.cfg.criterion)}
    for name in ("order", "teacher_objective", "reward"):
        if name in saved and str(current.get(name, saved[name])) != str(saved[name]):
            raise UserError(f"{path} is from a run with {_flag(name, saved[name])}: use a new --save-dir")


def check_best_metric(trainer: Any) -> None:
    settings, criterion = trainer.cfg.checkpoint, trainer.get_criterion()
    metric = settings.best_checkpoint_metric
    if metric == "bleu" and not getattr(trainer.cfg.task, "eval_bleu", False):
        raise UserError("--best-checkpoint-metric bleu needs --eval-bleu, on a task that has it")
    if metric == "joint_reward" and not getattr(criterion, "logs_joint_reward", False):
        raise UserError("--best-checkpoint-metric joint_reward needs --reward with relative_order and bleu4")
    if metric in _HIGHER_IS_BETTER and not settings.maximize_best_checkpoint_metric:
        raise UserError(
            f"--best-checkpoint-metric {metric} would keep the worst checkpoint: "
            "add --maximize-best-checkpoint-metric"
        )


def warn_of_fresh_start(trainer: Any) -> None:
    """Called when no checkpoint was loaded."""
    restore_file = trainer.cfg.checkpoint.restore_file
    if restore_file != "checkpoint_last.pt":
        logger.warning(
            f"--restore-file {restore_file} does not exist, so training starts from random weights"
        )
    elif getattr(trainer.cfg.criterion, "_name", None) == "scst_teacher":
        logger.warning(
            "scst_teacher starts from random weights, and will learn little: pass --finetune-from-model"
        )
