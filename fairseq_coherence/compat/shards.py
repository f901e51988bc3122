"""--num-shards and --shard-id, which fairseq-generate accepts and never reads."""

import functools
from typing import Any

import numpy as np
import torch
from fairseq.tasks import FairseqTask

from fairseq_coherence.compat.run_config import run_setting
from fairseq_coherence.errors import UserError

_filter_indices = FairseqTask.filter_indices_by_size


def _own_share(task: Any, indices: np.ndarray, dataset: Any) -> np.ndarray:
    """Shard i of n has the samples i, i + n, i + 2n and so on, however they are batched."""
    count, shard = run_setting(task, "dataset.num_shards", 1), run_setting(task, "dataset.shard_id", 0)
    training = not run_setting(task, "common_eval.path")
    # Given the same number as --distributed-world-size, fairseq splits the batches itself.
    split_already = 1 < count == run_setting(task, "distributed_training.distributed_world_size")
    if (count, shard) == (1, 0) or training or split_already:
        return indices
    if not 0 <= shard < count:
        raise UserError(f"--shard-id must be at least 0 and below --num-shards {count}, not {shard}")
    if all(dataset is not split for split in task.datasets.values()):
        raise UserError("--num-shards is for fairseq-generate: split the input of fairseq-interactive")
    if count > len(indices):
        raise UserError(f"--num-shards {count} is more than the {len(indices)} samples")
    torch.manual_seed(int(torch.randint(2**31, ())) + shard)  # or all shards would draw the same samples
    return indices[indices % count == shard]


@functools.wraps(_filter_indices)
def filter_indices_by_size(self: Any, indices: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    return _filter_indices(self, _own_share(self, indices, dataset), dataset, *args, **kwargs)
