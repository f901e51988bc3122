"""The first screen of fairseq's commands shows the run. LOGLEVEL=DEBUG shows all that fairseq prints."""

import argparse
import dataclasses
import json
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from fairseq.dataclass.configs import FairseqConfig
from fairseq.models import ARCH_MODEL_NAME_REGISTRY, MODEL_DATACLASS_REGISTRY
from fairseq.registry import REGISTRIES
from fairseq.tasks import TASK_DATACLASS_REGISTRY
from omegaconf import DictConfig, OmegaConf
from torch import nn

from fairseq_coherence.errors import flag

_LOGGERS = (
    *("fairseq_cli.train", "fairseq_cli.generate", "fairseq_cli.interactive"),
    *("fairseq.trainer", "fairseq.tasks.fairseq_task", "fairseq.data.iterators"),
)
_BOOKKEEPING = re.compile(
    r"can_reuse_epoch_itr|reuse_dataloader|rebuild_batches|creating new batches|grouped total_num_itrs"
    r"|detected shared parameter|num\. expert model|Start iterating|begin dry-run|Preparing to load"
)
# These tell fairseq's makers what to update. A user can do nothing about them.
_ABOUT_FAIRSEQ = (
    r"(?s).*(hydra\.cc/docs|hydra\.experimental|torch\.cuda\.amp\.|'pin_memory' argument is set"
    r"|mismatched key_padding_mask|nested tensors is in prototype)"
)
# fairseq derives these from other flags.
_DERIVED = {"batch_size_valid", "max_tokens_valid", "no_seed_provided", "update_epoch_batch_itr", "user_dir"}


def changed_settings(cfg: DictConfig) -> dict[str, Any]:
    """The run's components, and each flag that is not at its default, under its name with underscores."""
    groups: Any = OmegaConf.to_container(cfg, resolve=False, enum_to_str=True)
    chosen: dict[str, Any] = {}
    changed: dict[str, Any] = {}
    if groups["common_eval"]["path"]:  # in decoding, the model is the checkpoint's, and nothing is optimised
        groups |= dict.fromkeys(("model", "criterion", "lr_scheduler"))
    for group, values in groups.items():
        if isinstance(values, argparse.Namespace):  # an older component, which holds every flag of the run
            typed = {argument.partition("=")[0] for argument in sys.argv}
            changed |= {name: value for name, value in vars(values).items() if flag(name) in typed}
            values = {"_name": getattr(values, "_name", None)}
        if not isinstance(values, dict):
            continue
        if values.get("_name") and group != "scoring":
            chosen["arch" if group == "model" else group] = values["_name"]
        if kind := _dataclass_of(group, values.get("_name")):
            changed |= dict(_changed(values, kind()))
    if "num_shards" in changed:  # `evaluate` reads both, to tell whether it has every shard
        changed |= {"num_shards": changed.pop("num_shards"), "shard_id": changed.pop("shard_id", 0)}
    return {name: value for name, value in (chosen | changed).items() if name not in _DERIVED}


def _dataclass_of(group: str, name: str | None) -> Any:
    if group == "task":
        return TASK_DATACLASS_REGISTRY.get(name)
    if group == "model":
        return MODEL_DATACLASS_REGISTRY.get(ARCH_MODEL_NAME_REGISTRY.get(name, name))
    if group in REGISTRIES:
        return REGISTRIES[group]["dataclass_registry"].get(name)
    kinds = {field.name: field.type for field in dataclasses.fields(FairseqConfig)}
    return kinds[group] if dataclasses.is_dataclass(kinds.get(group)) else None


def _changed(values: dict[str, Any], defaults: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        default = getattr(defaults, name, None)
        is_inherited = str(default).startswith("${")
        if isinstance(value, dict) and dataclasses.is_dataclass(default):
            yield from _changed(value, default, f"{prefix}{name}_")
        elif name != "_name" and not is_inherited and value != default and _bare(value) != _bare(default):
            yield prefix + name, value


def _bare(value: Any) -> str:
    """A default may be the text of a tuple, where its parsed value is a list."""
    return str(value).strip("()[]")


def _shows_everything() -> bool:
    return logging.getLogger().isEnabledFor(logging.DEBUG)


def _shorten(record: logging.LogRecord) -> bool:
    """Whether to print a record. The whole configuration becomes one short line of JSON."""
    if isinstance(record.msg, DictConfig) and "common_eval" in record.msg:
        if _shows_everything():
            logging.getLogger(__name__).debug("%s", record.msg)
        record.msg = f"settings: {json.dumps(changed_settings(record.msg), default=str, ensure_ascii=False)}"
        return True
    is_noise = isinstance(record.msg, nn.Module) or bool(_BOOKKEEPING.match(str(record.msg)))
    return not is_noise or _shows_everything()


def shorten_log() -> None:
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_shorten)


def honour_log_level() -> None:
    """Importing fairseq turns on debug logging, before any command but fairseq-train has read LOGLEVEL."""
    if _shows_everything():
        logging.getLogger().setLevel(os.environ.get("LOGLEVEL", "INFO").upper())


def hide_warnings_about_fairseq() -> None:
    if not sys.warnoptions:
        warnings.filterwarnings("ignore", _ABOUT_FAIRSEQ)
