"""Write each checkpoint whole or not at all, and say why when it cannot be written.

fairseq retries, prints tracebacks and leaves its `.tmp` behind. It also copies straight onto
`checkpoint_last.pt`, so a full disk destroys the one file from which the run could resume.
"""

import contextlib
import functools
import os
import shutil
from collections.abc import Iterator
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.file_io import PathManager

from fairseq_coherence.compat.trainer import CoherenceTrainer
from fairseq_coherence.errors import UserError

_save_checkpoint = checkpoint_utils.save_checkpoint


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[str]:
    """A temporary name, whose file becomes `path` if the block succeeds."""
    temporary = f"{path}.tmp"
    try:
        yield temporary
        os.replace(temporary, path)
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # torch hides a failed write
        if not isinstance(cause, OSError):
            raise
        raise UserError(f"cannot write the checkpoint {path}: {cause.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(temporary)


def _write(state: Any, filename: str, async_write: bool = False) -> None:
    with _replacing(filename) as temporary, open(temporary, "wb") as file:
        torch.save(state, file)


def _copy(source: str, destination: str, overwrite: bool = True) -> bool:
    with _replacing(destination) as temporary:
        shutil.copyfile(source, temporary)
    return True


@contextlib.contextmanager
def _writing_whole_files() -> Iterator[None]:
    own = checkpoint_utils.torch_persistent_save, vars(PathManager)["copy"]
    checkpoint_utils.torch_persistent_save = _write
    PathManager.copy = staticmethod(_copy)
    try:
        yield
    finally:
        checkpoint_utils.torch_persistent_save, PathManager.copy = own


@functools.wraps(_save_checkpoint)
def save_checkpoint(cfg: Any, trainer: Any, epoch_itr: Any, val_loss: Any) -> Any:
    if not isinstance(trainer, CoherenceTrainer):
        return _save_checkpoint(cfg, trainer, epoch_itr, val_loss)
    if val_loss is not None and not cfg.no_save:
        trainer.prepare_checkpoint()
    plain_files = "://" not in cfg.save_dir and not cfg.write_checkpoints_asynchronously
    with _writing_whole_files() if plain_files else contextlib.nullcontext():
        return _save_checkpoint(cfg, trainer, epoch_itr, val_loss)
