"""Batches of texts for a teacher, from the target side of any corpus."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.data import FairseqDataset

from fairseq_coherence.errors import UserError
from fairseq_coherence.text.sentences import split_sentences

_SIDE = r"(?:\.(?P<pair>[^.]+)\.(?P<language>[^.]+))?\.idx"


def find_target_side(folder: str, language: str | None, split: str = "train") -> tuple[str, str]:
    """What follows a split's name in the target's files, and its dictionary's name.

    In a corpus with one side only, that side is the target.
    """
    files = [
        match
        for path in sorted(Path(folder).iterdir())
        if (match := re.fullmatch(re.escape(split) + _SIDE, path.name))
    ]
    if language:
        files = [match for match in files if match["language"] == language]
    targets = [match for match in files if f"{match['pair']}".endswith(f"-{match['language']}")] or files
    if not targets:
        raise UserError(f"{folder} has no binarised training split" + (f" in {language}" if language else ""))
    if len({match["language"] for match in targets}) > 1:
        raise UserError(f"{folder} has several target languages: choose one with --target-lang")
    pair, language = targets[0]["pair"], targets[0]["language"]
    return (f".{pair}.{language}", f"dict.{language}.txt") if pair else ("", "dict.txt")


class DocumentDataset(FairseqDataset):
    """An item is a text's sentences. Batches are drawn at random: bags of words need no padding."""

    def __init__(self, texts: Any, delimiters: Collection[int], shuffle: bool) -> None:
        self.texts = texts
        self.sizes = texts.sizes
        self.delimiters = frozenset(delimiters)
        self.shuffle = shuffle

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: int) -> tuple[int, list[list[int]]]:
        return index, split_sentences(self.texts[index].tolist()[:-1], self.delimiters)

    def num_tokens(self, index: int) -> int:
        return self.sizes[index]

    size = num_tokens

    def ordered_indices(self) -> np.ndarray:
        return np.random.permutation(len(self)) if self.shuffle else np.arange(len(self))

    def collater(self, samples: list[tuple[int, list[list[int]]]]) -> dict[str, Any]:
        if not samples:
            return {}
        ids, texts = zip(*samples, strict=True)
        return {"id": torch.tensor(ids), "texts": list(texts), "ntokens": int(self.sizes[list(ids)].sum())}


def find_source_side(folder: str, language: str | None, split: str = "train") -> tuple[str, str] | None:
    """As `find_target_side`, for the other side of the target's pair. None if there is no such side."""
    suffix, _ = find_target_side(folder, language, split)
    if not suffix:
        return None
    _, pair, target = suffix.split(".")
    source = pair.removesuffix(f"-{target}")
    return (
        (f".{pair}.{source}", f"dict.{source}.txt")
        if Path(folder, f"{split}.{pair}.{source}.idx").exists()
        else None
    )
