"""Train under `torchrun` without GPUs, and keep the workers' gradients in step."""

import functools
import os
from typing import Any, TypeVar

import torch
from fairseq.distributed import utils as distributed_utils

from fairseq_coherence.errors import UserError

_call_main = distributed_utils.call_main
_Thing = TypeVar("_Thing")


def _launched_workers() -> int:
    launched = all(name in os.environ for name in ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "RANK"))
    return int(os.environ["WORLD_SIZE"]) if launched else 1


def _on_cpu(cfg: Any) -> bool:
    return not cfg.common.tpu and (cfg.common.cpu or not torch.cuda.is_available())


@functools.wraps(_call_main)
def call_main(cfg: Any, main: Any, **kwargs: Any) -> Any:
    # Left alone, fairseq runs the workers as separate trainings or divides by the number of GPUs.
    settings = cfg.distributed_training
    if _launched_workers() > 1 and _on_cpu(cfg) and settings.distributed_init_method is None:
        settings.distributed_init_method = "env://"
        settings.distributed_world_size = _launched_workers()
        settings.distributed_rank = int(os.environ["RANK"])
        settings.distributed_no_spawn = True
        settings.distributed_backend = "gloo"
    return _call_main(cfg, main, **kwargs)


def broadcast_object(thing: Any, src_rank: int, group: Any, dist_device: torch.device) -> Any:
    """The first worker has read a checkpoint under torch's guard, and hands it to the others.

    fairseq has them `torch.load` the message, and the guard then refuses fairseq's own configuration in it.
    """
    message = [thing]
    torch.distributed.broadcast_object_list(message, src=src_rank, group=group, device=dist_device)
    return message[0]


def of_first_worker(thing: _Thing) -> _Thing:
    """For a decision that rounding could make differently on each worker. All of them must call this."""
    message = [thing]
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.broadcast_object_list(message, src=0)
    return message[0]


def keep_workers_in_step(cfg: Any, our_criterion: bool) -> None:
    """Refuse workers that would each train alone, and choose a wrapper that averages their gradients."""
    settings = cfg.distributed_training
    if "TORCHELASTIC_RUN_ID" in os.environ and _launched_workers() > settings.distributed_world_size:
        raise UserError(
            f"torchrun started {_launched_workers()} workers, but each would train alone. Set "
            "--distributed-world-size or, for fairseq-hydra-train on CPUs, see docs/install.md."
        )
    # torch's own wrapper averages gradients only after exactly one call of `forward`, and rollouts go step
    # by step. fairseq also builds it for a GPU. The legacy one averages after the backward pass, always.
    unfit = str(settings.ddp_backend) in ("pytorch_ddp", "c10d") and (our_criterion or _on_cpu(cfg))
    if unfit and settings.distributed_world_size > 1:
        settings.ddp_backend = "legacy_ddp"


def without_empty_batches(cfg: Any, samples: list[Any]) -> list[Any]:
    """One update's batches, without the empty ones that a worker gets when it runs short in an epoch.

    With --update-freq, fairseq would keep the gradients of the real batches, but leave them out of the
    divisor and the log. The legacy wrapper meets the other workers once an update, so it needs no filler.
    """
    if str(cfg.distributed_training.ddp_backend) in ("legacy_ddp", "no_c10d"):
        return [sample for sample in samples if sample] or samples
    return samples
