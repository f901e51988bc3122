"""The one place where users' text files are opened and decoded."""

import gzip
import lzma
import os
from collections.abc import Iterator

from fairseq_coherence.errors import UserError


def read_lines(path: str | os.PathLike[str]) -> Iterator[str]:
    """Stream a file's lines without their line ends. Empty lines are kept."""
    opener = {".gz": gzip.open, ".xz": lzma.open}.get(os.path.splitext(path)[1], open)
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:  # type: ignore[operator]
            for line in file:
                yield line.rstrip("\n")
    except (OSError, UnicodeError) as error:
        raise UserError(f"{path}: {error}") from None


def read_text(path: str | os.PathLike[str]) -> str:
    return "\n".join(read_lines(path))
