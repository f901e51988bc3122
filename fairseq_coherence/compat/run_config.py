"""fairseq hands a task its own flags only. The others can be reached through their common parent."""

from typing import Any

from omegaconf import DictConfig


def run_setting(task: Any, path: str, default: Any = None) -> Any:
    """A setting such as "dataset.train_subset": of the command, or of the run that a checkpoint saved."""
    group, name = path.split(".")
    settings = getattr(task, "cfg", None) or getattr(task, "args", None)  # older tasks have one Namespace
    if isinstance(settings, DictConfig):
        settings = getattr(settings._get_root(), group, None)
    value = getattr(settings, name, None)
    return default if value is None else value


def record_settings(cfg: Any, group: str, values: dict[str, Any]) -> None:
    """Put the values that a component chose into the run's settings, so that its checkpoints hold them."""
    if isinstance(cfg, DictConfig) and (settings := getattr(cfg._get_root(), group, None)):
        for name, value in values.items():
            settings[name] = value
