"""fairseq maps a cut .bin or .idx without complaint, and fails only when it reaches the missing part."""

import functools
import os
import struct
from pathlib import Path
from typing import Any

import numpy as np
from fairseq.data import indexed_dataset

from fairseq_coherence.errors import UserError

_make_dataset = indexed_dataset.make_dataset


def refuse_if_cut(prefix: str | os.PathLike[str]) -> None:
    """Raise UserError unless `prefix`.idx and `prefix`.bin are whole."""
    index, data, advice = Path(f"{prefix}.idx"), Path(f"{prefix}.bin"), "copy or prepare the corpus again"
    try:
        size, needed = data.stat().st_size, _data_bytes(index)
    except OSError as error:
        raise UserError(f"{error.filename} cannot be read: {error.strerror}") from None
    if needed is None:
        raise UserError(f"{index} is cut short or damaged: {advice}")
    if size < needed:
        raise UserError(f"{data} is cut short, at {size:,} of {needed:,} bytes: {advice}")


def _data_bytes(index: Path) -> int | None:
    """The size of the .bin file that an index describes. None if the index is not whole."""
    with open(index, "rb") as file:
        header, size = file.read(48), index.stat().st_size
    try:
        if header.startswith(b"MMIDIDX"):  # a header, then each item's length (int32) and offset (int64)
            type_code, count = struct.unpack_from("<BQ", header, 17)
            if size < 26 + 12 * count:
                return None
            tokens = np.fromfile(index, np.int32, count, offset=26).sum(dtype=np.int64)
            return int(tokens) * np.dtype(indexed_dataset._code_to_dtype[type_code]).itemsize
        if header.startswith(b"TNTIDX"):  # --dataset-impl lazy or cached: two tables of offsets, and sizes
            token_bytes, count, sizes = struct.unpack_from("<QQQ", header, 24)
            if size < 48 + 8 * (2 * (count + 1) + sizes):
                return None
            return int(np.fromfile(index, np.int64, 2 * (count + 1), offset=48)[-1]) * token_bytes
    except (struct.error, KeyError):
        return None
    return 0 if header.startswith(b"HUFFIDX") else None


@functools.wraps(_make_dataset)
def make_dataset(path: str, *args: Any, **kwargs: Any) -> Any:
    if os.path.isfile(f"{path}.idx") and os.path.isfile(f"{path}.bin"):
        refuse_if_cut(path)
        if os.path.getsize(f"{path}.bin") == 0:
            raise UserError(f"{path}.bin is empty: the file that it was made from had no lines")
    return _make_dataset(path, *args, **kwargs)
