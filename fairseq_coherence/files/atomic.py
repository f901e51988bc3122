"""Write outputs so that a reader sees the old whole or the new whole, never a part."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from fairseq_coherence.errors import UserError


@contextlib.contextmanager
def atomic_file(path: str | os.PathLike[str], encoding: str = "utf-8") -> Iterator[TextIO]:
    """A text file that takes the place of `path` when the block ends without an error."""
    with _staging(Path(path)) as staged:
        with open(staged, "w", encoding=encoding, newline="") as file:
            yield file
        os.replace(staged, path)


@contextlib.contextmanager
def atomic_directory(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A folder that takes the place of `path` when the block ends without an error."""
    with _staging(Path(path)) as staged:
        staged.mkdir()
        yield staged
        if os.path.exists(path):
            os.replace(path, staged.with_name("old"))
        os.replace(staged, path)


@contextlib.contextmanager
def _staging(path: Path) -> Iterator[Path]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f".{path.name}.partial-", dir=path.parent))
        try:
            yield folder / "new"
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from None
