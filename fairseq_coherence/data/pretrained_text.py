"""What a task holds for a pretrained generator: its tokeniser, and a corpus's texts as typed."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fairseq_coherence.data.tokenizer_dictionary import TokenizerDictionary
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.pretrained.blueprint import Blueprint
from fairseq_coherence.pretrained.network import position_limit
from fairseq_coherence.pretrained.prose import ProseCodec


class TokenisedTexts:
    """Lists of ids as a data set of tensors, in one array."""

    def __init__(self, rows: Sequence[Sequence[int]]) -> None:
        self.sizes = np.array([len(row) for row in rows])
        self._ends = self.sizes.cumsum()
        self._ids = np.fromiter((number for row in rows for number in row), dtype=np.int32)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> torch.Tensor:
        end = self._ends[index]
        return torch.from_numpy(self._ids[end - self.sizes[index] : end]).long()


class PretrainedText:
    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.config, tokenizer = blueprint.config_and_tokenizer()
        self.is_causal = not self.config.is_encoder_decoder
        size = self.config.get_text_config(decoder=True).vocab_size
        if tokenizer.eos_token_id is None or len(tokenizer) > size:
            fault = "has no end-of-text token" if len(tokenizer) <= size else "has more tokens than the model"
            raise UserError(f"--pretrained {blueprint.name}: its tokeniser {fault}")
        self.codec = ProseCodec(tokenizer, self.is_causal)
        self.dictionary = TokenizerDictionary(self.codec, size)
        # The two end symbols of a causal model's source and text take up no position.
        self.joint_limit = position_limit(self.config) + 2 if self.is_causal else None

    def load_pairs(
        self, paths: Sequence[Path], typed_pair: Callable[[Any], tuple[str, str]], has_source: bool
    ) -> tuple[TokenisedTexts, TokenisedTexts]:
        """The sources and texts that `typed_pair` finds in the records of a corpus's JSON Lines files."""
        sources, texts = zip(*(pair for path in paths for pair in _pairs(path, typed_pair)), strict=True)
        return (
            TokenisedTexts(self.codec.encode_sources(sources)),
            TokenisedTexts(self.codec.encode_targets(texts, after_source=has_source)),
        )


def _pairs(path: Path, typed_pair: Callable[[Any], tuple[str, str]]) -> Iterator[tuple[str, str]]:
    if not path.is_file() or not path.stat().st_size:
        raise UserError(f"{path} is missing or empty: the corpus has no such split")
    for number, line in enumerate(read_lines(path, encoding="utf-8"), start=1):
        try:
            yield typed_pair(json.loads(line))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError(f"{path}, line {number} is damaged: prepare the corpus again") from None
