"""fairseq's main drops the last batch unless its size is a multiple of 8. Put it back."""

import functools
from typing import Any

import numpy as np
from fairseq.data import data_utils

_batch_by_size = data_utils.batch_by_size


@functools.wraps(_batch_by_size)
def batch_by_size(indices: Any, *args: Any, **kwargs: Any) -> list[np.ndarray]:
    indices = indices if isinstance(indices, np.ndarray) else np.fromiter(indices, dtype=np.int64)
    if len(indices) == 0:
        return []
    batches = list(_batch_by_size(indices, *args, **kwargs))
    # Batches are consecutive runs of `indices`, so what is missing is the dropped batch.
    kept = sum(len(batch) for batch in batches)
    return batches if kept == len(indices) else [*batches, indices[kept:]]
