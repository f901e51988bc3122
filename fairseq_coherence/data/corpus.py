"""A prepared corpus on disk: fairseq's usual files, and a manifest that is written last."""

import contextlib
import json
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary, data_utils, indexed_dataset

from fairseq_coherence.compat.cut_files import refuse_if_cut
from fairseq_coherence.corpora.manifest import FORMAT_VERSION, MANIFEST, read_manifest
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.atomic import atomic_directory, recover, refuse_overwriting
from fairseq_coherence.files.sources import FilePath

SPLITS = ("train", "valid", "test")


@contextlib.contextmanager
def new_corpus(
    destination: FilePath, kind: str, *, inputs: Iterable[FilePath | None] = (), **settings: Any
) -> Iterator[Path]:
    """An empty folder to fill. It replaces `destination`, manifest included, only when complete.

    Args:
        inputs: what is read meanwhile, and so must not be replaced
    """
    destination = Path(destination)
    recover(destination)
    refuse_overwriting(inputs, [destination / name for name in sorted(_earlier_files(destination))])
    with atomic_directory(destination) as folder:
        yield folder
        written = sorted(path.name for path in folder.iterdir())
        _carry_over_users_files(destination, folder)
        manifest = {"format_version": FORMAT_VERSION, "kind": kind, **settings, "files": written}
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")


def _earlier_files(destination: Path) -> set[str]:
    """The names that `prepare` wrote into `destination` before, and so may replace."""
    try:
        if not destination.exists() or not any(destination.iterdir()):
            return set()
        manifest = read_manifest(destination)
    except NotADirectoryError:
        raise UserError(f"--destdir {destination} is a file") from None
    except OSError as error:
        raise UserError(f"--destdir {destination}: {error.strerror}") from None
    except UserError as error:
        raise UserError(f"{error}. Name a new --destdir, or delete {destination} first") from None
    if not manifest:
        raise UserError(f"--destdir {destination} holds other files: name a new folder or an earlier corpus")
    return {MANIFEST, *manifest.get("files", [])}


def _carry_over_users_files(old: Path, new: Path) -> None:
    """Whatever a user keeps beside an earlier corpus survives its replacement."""

    def link_or_copy(source: str, target: str) -> None:
        try:
            os.link(source, target, follow_symlinks=False)
        except (OSError, NotImplementedError):  # not every file system has hard links
            shutil.copy2(source, target, follow_symlinks=False)

    ours = _earlier_files(old)
    for path in old.iterdir() if ours else ():
        if path.name in ours:
            continue
        if (new / path.name).exists():
            raise UserError(f"{path} is not part of the earlier corpus and would be overwritten: move it")
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, new / path.name, symlinks=True, copy_function=link_or_copy)
        else:
            link_or_copy(str(path), str(new / path.name))


def build_dictionary(
    counts: Counter[str], size: int | None = None, reserved: Sequence[str] = ()
) -> Dictionary:
    """fairseq's four special symbols, then `reserved`, then the commonest words, `size` in all."""
    dictionary = Dictionary()
    for symbol in reserved:
        dictionary.add_symbol(symbol, n=counts[symbol])
    for word, count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        if size is not None and len(dictionary) >= size:
            break
        if word not in dictionary.indices:
            dictionary.add_symbol(word, n=count)
    return dictionary


def encode(words: Iterable[str], dictionary: Dictionary) -> torch.Tensor:
    """Ids with the end-of-text symbol. A user's own `<pad>` or `</s>` is an unknown word."""
    unknown, indices = dictionary.unk(), dictionary.indices
    # The unknown symbol is the last of fairseq's special ones.
    ids = [max(indices.get(word, unknown), unknown) for word in words]
    return torch.from_numpy(np.array([*ids, dictionary.eos()], dtype=np.int64))


def binarise(texts: Iterable[Iterable[str]], dictionary: Dictionary, prefix: Path) -> None:
    """Write `prefix`.bin and `prefix`.idx as fairseq-preprocess would."""
    builder = indexed_dataset.make_builder(f"{prefix}.bin", impl="mmap", vocab_size=len(dictionary))
    for words in texts:
        builder.add_item(encode(words, dictionary))
    builder.finalize(f"{prefix}.idx")


def load_binarised(prefix: str | os.PathLike[str], dictionary: Dictionary) -> Any:
    """The indexed dataset at `prefix`, which must exist and hold something."""
    if not os.path.exists(f"{prefix}.idx"):
        raise UserError(f"{prefix}.idx is missing: the corpus has no such split")
    refuse_if_cut(prefix)
    try:
        dataset = data_utils.load_indexed_dataset(str(prefix), dictionary)
    except (ValueError, AssertionError, OSError):
        dataset = None
    if dataset is None or len(dataset) == 0:
        raise UserError(f"{prefix}.bin is empty or damaged")
    return dataset


def load_dictionary(path: str | os.PathLike[str]) -> Dictionary:
    if not os.path.isfile(path):
        raise UserError(f"{path} is missing: is {Path(path).parent} a prepared corpus for this task?")
    try:
        return Dictionary.load(str(path))
    except Exception as error:  # fairseq raises bare Exception, ValueError and RuntimeError here
        raise UserError(f"{path} is not a fairseq dictionary: {error}") from None


def dictionary_of(symbols: Sequence[str]) -> Dictionary:
    """Rebuild a dictionary from its `symbols`, the special ones included."""
    dictionary = Dictionary()
    for symbol in symbols[dictionary.nspecial :]:
        dictionary.add_symbol(symbol, overwrite=True)
    return dictionary
