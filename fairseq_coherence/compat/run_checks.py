"""Mistakes that fairseq lets pass in silence, or finds only after an epoch."""

import logging
import os
import re
from typing import Any

from omegaconf import OmegaConf

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.checkpoints import settings_of

logger = logging.getLogger(__name__)

_HIGHER_IS_BETTER = ("bleu", "joint_reward", "greedy_reward", "accuracy", "margin", "consistency")
# The settings of fairseq's own models come mixed with all other flags.
_SHAPING = re.compile(r"(encoder|decoder|share)_|activation_fn")
_FREE_TO_CHANGE = re.compile(r"^_|dropout|layerdrop|_path$|_to_keep$|freeze|template_rate|gap_order")
# What shapes training besides the task, the criterion and the optimiser.
_TRAINING_SETTINGS = {
    "common": ("seed",),
    "dataset": ("batch_size", "max_tokens", "train_subset", "valid_subset"),
    "optimization": ("clip_norm", "lr", "sentence_avg", "update_freq"),
    "checkpoint": ("best_checkpoint_metric",),
}
_NO_PART_OF_TRAINING = re.compile(
    r"_.*|.*_path|data|sentence_cache|dump_samples|finetune_from_model|eval_bleu_print_samples"
)


def is_ours(thing: Any) -> bool:
    """Whether a task, model or criterion is of this plugin, or derives from one that is."""
    return any(kind.__module__.startswith("fairseq_coherence.") for kind in type(thing).__mro__)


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


def warn_of_changed_settings(trainer: Any, path: str, saved_cfg: dict[str, Any]) -> None:
    """Name each training setting in which a resumed run differs from its checkpoint."""
    saved = _training_settings(saved_cfg)
    current = _training_settings(OmegaConf.to_container(trainer.cfg, resolve=True, enum_to_str=True))
    changes = [
        f"--{name.replace('_', '-')} was {_shown(value)} and is now {_shown(current[name])}"
        for name, value in saved.items()
        if current.get(name, value) != value
    ]
    if changes:
        logger.warning(
            f"resuming {path} with other settings, so one checkpoint will mix both: {'; '.join(changes)}. "
            "To start a separate run, use a new --save-dir."
        )


def _training_settings(cfg: Any) -> dict[str, Any]:
    model = settings_of(cfg.get("model"))
    found = {name: value for name, value in model.items() if _FREE_TO_CHANGE.search(name)}
    for group in ("task", "criterion", "optimizer", "lr_scheduler"):
        if isinstance(cfg.get(group), dict):  # an older component's Namespace holds every flag of the run
            found |= cfg[group]
    for group, names in _TRAINING_SETTINGS.items():
        found |= {name: value for name, value in settings_of(cfg.get(group)).items() if name in names}
    return {name: value for name, value in found.items() if not _NO_PART_OF_TRAINING.fullmatch(name)}


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return {"True": "on", "False": "off", "None": "unset", "": "unset"}.get(str(value), str(value))


def check_training_flags(cfg: Any) -> None:
    """Refuse flags that training would ignore, or on which fairseq would fail without naming them."""
    checkpoint = cfg.checkpoint
    if (cfg.dataset.num_shards, cfg.dataset.shard_id) != (1, 0):
        raise UserError("--num-shards and --shard-id split decoding, not training: see docs/scaling.md")
    if cfg.optimizer is None:
        raise UserError("--optimizer is required: try --optimizer adam")
    if not getattr(cfg.lr_scheduler, "_name", None):
        raise UserError("hydra has no default schedule: add `lr_scheduler: {_name: fixed}`")
    if not checkpoint.finetune_from_model:
        return
    for name in ("reset_optimizer", "reset_lr_scheduler", "reset_meters", "reset_dataloader"):
        if checkpoint[name]:
            raise UserError(f"--finetune-from-model already does what {_flag(name, True)} does: drop one")
    if checkpoint.restore_file != "checkpoint_last.pt":
        raise UserError("--finetune-from-model and --restore-file both name a start: drop one")
    resumes = os.path.exists(f"{checkpoint.save_dir}/checkpoint_last{checkpoint.checkpoint_suffix}.pt")
    start = checkpoint.finetune_from_model
    if not (resumes or "://" in start or os.path.isfile(start)):
        raise UserError(f"--finetune-from-model {start} does not exist")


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
    is_fine_tuning = getattr(trainer.cfg.criterion, "_name", None) == "scst_teacher"
    if is_fine_tuning and not getattr(trainer.task, "starts_pretrained", False):
        raise UserError(
            "scst_teacher has no model to start from: train one by likelihood and pass it with "
            "--finetune-from-model, or use --arch pretrained --pretrained NAME"
        )
