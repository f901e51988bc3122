"""`load()`: a checkpoint becomes a writer or a teacher."""

import os
from collections.abc import Sequence
from typing import Any

import torch

from fairseq_coherence.errors import UserError
from fairseq_coherence.import_hook import root_logger_kept
from fairseq_coherence.teachers.loading import is_teacher, load_teacher

PathLike = str | os.PathLike[str]


@root_logger_kept()
def load(
    path: PathLike | Sequence[PathLike],
    data: PathLike | None = None,
    *,
    tokenizer: Any = None,
    bpe: Any = None,
    device: torch.device | str | None = None,
) -> Any:
    """A teacher or a `Writer`, on the CPU unless `device` is given.

    Args:
        path: a checkpoint, or a list of generators' checkpoints that decode as an ensemble
        data: the corpus, for checkpoints of fairseq's own tasks, which carry no dictionaries
        tokenizer: as fairseq's flag, such as "moses". This and `bpe` replace the corpus's own preparation.
        bpe: a name with its settings, such as {"_name": "sentencepiece", "sentencepiece_model": "spm.model"}
    """
    paths = [os.fspath(each) for each in ([path] if isinstance(path, str | os.PathLike) else path)]
    if not paths:
        raise UserError("load() needs at least one checkpoint")
    if is_teacher(paths[0]):
        if len(paths) > 1:
            raise UserError(f"{paths[0]} is a teacher, and only generators form an ensemble")
        loaded = load_teacher(paths[0])
    else:
        loaded = _load_writer(paths, data, {"tokenizer": tokenizer, "bpe": bpe})
    return loaded if device is None else loaded.to(device)


def _load_writer(paths: list[str], data: PathLike | None, given: dict[str, Any]) -> Any:
    # Imported here, since a teacher needs no fairseq.
    from omegaconf import OmegaConf

    from fairseq_coherence.hub.writer import Writer
    from fairseq_coherence.restoring import load_frozen_model, restore

    task, model = restore(paths[0], data)
    encoders = {kind: {"_name": value} if isinstance(value, str) else value for kind, value in given.items()}
    models = [model, *(load_frozen_model(other, task) for other in paths[1:])]
    return Writer(models, task, OmegaConf.create(encoders))
