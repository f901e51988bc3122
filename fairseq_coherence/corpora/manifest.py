"""The manifest of a prepared corpus: its kind, how its text was prepared, and its files."""

import json
import os
from pathlib import Path
from typing import Any

from fairseq_coherence.errors import UserError

FORMAT_VERSION = 1
MANIFEST = "corpus.json"


def read_manifest(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """What `prepare` recorded. Empty for a corpus of fairseq-preprocess, which has no manifest."""
    if not str(folder):
        raise UserError("no corpus folder was given: under hydra, set task.data")
    if not os.path.isdir(folder):
        raise UserError(f"{folder}: no such corpus folder")
    path = Path(folder, MANIFEST)
    if not path.exists():
        return {}
    try:
        manifest = json.loads(path.read_text(encoding="utf-8"))
        version = int(manifest["format_version"])
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged: prepare the corpus again") from None
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format version {version}: upgrade fairseq-coherence to read it")
    return manifest
