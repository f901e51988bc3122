"""Mistakes that fairseq lets pass in silence, or finds only after an epoch."""

import logging
import os
import re
from typing import Any

from omegaconf import OmegaConf

from fairseq_coherence.errors import UserError, flag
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
# With the criterion's flags, these say what a run learns and which checkpoint is its best.
_OBJECTIVE = {
    *("order", "teacher_objective", "min_window", "max_window", "negatives"),
    *("criterion", "template_rate", "gap_order", "use_all_words", "best_checkpoint_metric"),
}
_NO_PART_OF_TRAINING = re.compile(
    r"_.*|.*_path|data|sentence_cache|dump_samples|finetune_from_model|eval_bleu_print_samples"
    r"|report_accuracy|end_threshold|template_order|rescorer|rescore_weight"
)


def is_ours(thing: Any) -> bool:
    """Whether a task, model or criterion is of this plugin, or derives from one that is."""
    return any(kind.__module__.startswith("fairseq_coherence.") for kind in type(thing).__mro__)


def _flag(name: str, value: Any) -> str:
    if name == "use_all_words":
        return f"{flag(name)} {_shown(value)}"
    if value is True:
        return flag(name)
    return f"no {flag(name)}" if value is False or value in (None, "") else f"{flag(name)} {value}"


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


def check_resumed_settings(
    trainer: Any, path: str, saved_cfg: dict[str, Any], keeps_best_score: bool
) -> None:
    """Refuse to resume under another objective, and name each other setting that has changed."""
    saved = _training_settings(saved_cfg)
    cfg: Any = OmegaConf.to_container(trainer.cfg, resolve=True, enum_to_str=True)
    current = _training_settings(cfg)
    changed = [name for name, value in saved.items() if _differs(value, current.get(name, value))]
    objective = {*_OBJECTIVE, *(cfg["criterion"] if isinstance(cfg["criterion"], dict) else ())}
    if keeps_best_score and (refused := [name for name in changed if name in objective]):
        flags = ", ".join(_flag(name, saved[name]) for name in refused)
        raise UserError(
            f"{path} is from a run with {flags}: use a new --save-dir, with --finetune-from-model to start "
            "from its weights. To resume it, repeat its flags."
        )
    if changed:
        changes = (
            f"{flag(name)} was {_shown(saved[name])} and is now {_shown(current[name])}" for name in changed
        )
        logger.warning(
            f"resuming {path} with other settings, so one checkpoint will mix both: {'; '.join(changes)}. "
            "To start a separate run, use a new --save-dir."
        )


def check_resumed_start(trainer: Any, path: str, saved_cfg: dict[str, Any]) -> None:
    """fairseq resumes whichever run is in --save-dir, and then passes over --finetune-from-model."""
    start = trainer.cfg.checkpoint.finetune_from_model
    saved_start = settings_of(saved_cfg.get("checkpoint")).get("finetune_from_model")
    if start and _differs(saved_start, start):
        raise UserError(
            f"{path} is from a run that did not start from --finetune-from-model {start}: "
            "use a new --save-dir. To resume that run, repeat its flags."
        )
    is_tree_task = not getattr(trainer.task, "left_to_right", True)
    if saved_start and is_tree_task and _is_self_critical(trainer) and not os.path.isfile(start or ""):
        raise UserError(
            f"{path} is from a run that takes its oracle from --finetune-from-model {saved_start}: "
            "to resume it, keep that file and repeat the flag"
        )


def _is_self_critical(trainer: Any) -> bool:
    return getattr(trainer.cfg.criterion, "_name", None) == "scst_teacher"


def _differs(saved: Any, current: Any) -> bool:
    """One file under two paths is no difference, and neither is a file that has moved."""
    if _shown(saved) == _shown(current):
        return False
    if not (isinstance(saved, str) and isinstance(current, str) and os.path.isfile(current)):
        return True
    if os.path.isfile(saved):
        return not os.path.samefile(saved, current)
    return os.path.basename(saved) != os.path.basename(current)


def _training_settings(cfg: Any) -> dict[str, Any]:
    model = settings_of(cfg.get("model"))
    found = {name: value for name, value in model.items() if _FREE_TO_CHANGE.search(name)}
    for group in ("task", "criterion", "optimizer", "lr_scheduler"):
        if isinstance(cfg.get(group), dict):  # an older component's Namespace holds every flag of the run
            found |= cfg[group]
    if name := settings_of(cfg.get("criterion")).get("_name"):
        found["criterion"] = name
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
        raise UserError("--num-shards and --shard-id split decoding, not training: see docs/install.md")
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


def check_fresh_start(trainer: Any, filename: str) -> None:
    """Called when `filename`, the checkpoint to go on from, is not there."""
    settings = trainer.cfg.checkpoint
    if "://" in filename:
        return
    if settings.restore_file != "checkpoint_last.pt" or filename == settings.get("continue_once"):
        named_by = "--continue-once" if settings.restore_file == "checkpoint_last.pt" else "--restore-file"
        raise UserError(
            f"{named_by} {filename} does not exist. Without that flag, training resumes from --save-dir, "
            "or starts from random weights if that has no checkpoint."
        )
    if _is_self_critical(trainer) and not getattr(trainer.task, "starts_pretrained", False):
        raise UserError(
            "scst_teacher has no model to start from: train one by likelihood and pass it with "
            "--finetune-from-model, or use --arch pretrained --pretrained NAME"
        )
