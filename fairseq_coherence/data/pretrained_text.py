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
from fairseq_coherence.pretrained.layout import TokenLayout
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
    """The tokeniser that a blueprint holds, as a codec and as a dictionary.

    Attributes:
        joint_limit: the most tokens in a source and its text together, for a model that reads them as one
    """

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.config, tokenizer = blueprint.config_and_tokenizer()
        self.is_causal = not self.config.is_encoder_decoder
        size = self.config.get_text_config(decoder=True).vocab_size
        if blueprint.layout:
            self.layout = TokenLayout(**blueprint.layout)
        else:
            self.layout = TokenLayout.of_release_0_1(self.config, tokenizer)
        self.codec = ProseCodec(tokenizer, self.layout, self.is_causal, size)
        self.dictionary = TokenizerDictionary(self.codec, size)
        self.source_dictionary = self.dictionary.for_sources()
        # The two end symbols of a causal model's source and text take up no position.
        self.joint_limit = position_limit(self.config) + 2 if self.is_causal else None

    def check_fits(self, path: str, saved: Blueprint) -> None:
        """Refuse the checkpoint at `path` if its model reads other ids, or its adapters are for another."""
        ours = self.blueprint
        theirs = self if saved == ours else PretrainedText(saved)
        if theirs.dictionary.symbols != self.dictionary.symbols:
            raise UserError(
                f"{path} was trained from --pretrained {saved.name}, whose tokeniser is not "
                f"that of {ours.name}"
            )
        if theirs.layout != self.layout:
            raise UserError(f"{path} reads its texts with another chat template or other special tokens")
        if bool(saved.adapters) != bool(ours.adapters):
            has = "holds adapters alone" if saved.adapters else "was trained without --lora-rank"
            raise UserError(
                f"{path} {has}: `fairseq-coherence export` it, and give that folder as --pretrained"
            )
        if saved.adapters and saved.base_revision != ours.base_revision:
            raise UserError(f"{path} holds adapters for another revision of --pretrained {saved.name}")

    def check_lengths(self, sources: torch.Tensor, targets: torch.Tensor | None) -> None:
        """Refuse padded sources, and texts to be scored, that the model has no positions for."""
        pad = self.dictionary.pad()
        source_limit = position_limit(self.config, "decoder" if self.is_causal else "encoder")
        if sources.size(1) > source_limit:
            raise UserError(f"a line has {sources.size(1)} tokens, but the model reads {source_limit}")
        if targets is None:
            return
        lengths = (targets != pad).sum(1)
        if self.is_causal:
            lengths += (sources != pad).sum(1) - 2  # the two end symbols take up no position
        longest, limit = int(lengths.max()), position_limit(self.config)
        if longest > limit:
            what = "a source and its text have" if self.is_causal else "a text has"
            raise UserError(f"{what} {longest} tokens, but the model reads {limit}")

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
