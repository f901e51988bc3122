"""The order teacher's encoder (Bosselut et al. 2018, Eq. 1 to 3 and 5)."""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_coherence.devices import to_device


class Documents(NamedTuple):
    """The sentences of several texts, end to end.

    Attributes:
        words: (words,) ids
        offsets: (sentences,), where each sentence starts in `words`
        counts: (texts,), the number of sentences in each text
    """

    words: Tensor
    offsets: Tensor
    counts: Tensor

    @classmethod
    def of(cls, texts: Sequence[Sequence[Sequence[int]]], device: torch.device | None = None) -> "Documents":
        sentences = list(chain.from_iterable(texts))
        offsets = list(accumulate(map(len, sentences), initial=0))[:-1]
        columns = chain.from_iterable(sentences), offsets, map(len, texts)
        return cls(*(to_device(np.fromiter(column, np.int64), device) for column in columns))

    @property
    def starts(self) -> Tensor:
        """(texts,), the number of each text's first sentence."""
        return self.counts.cumsum(0) - self.counts


class OrderEncoder(nn.Module):
    def __init__(self, words: int, embed_size: int, hidden_size: int, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.EmbeddingBag(words, embed_size, mode="sum")
        nn.init.normal_(self.embedding.weight, std=0.01)  # a sum of torch's own would saturate the GRU
        self.dropout = nn.Dropout(dropout)
        self.gru = nn.GRU(embed_size, hidden_size, batch_first=True)

    def forward(self, documents: Documents, readings: Tensor, kept: Tensor | None = None) -> Tensor:
        """f of every prefix of every reading: (readings, steps, hidden), in float32.

        Args:
            readings: (readings, steps), sentence numbers in the order to read them
            kept: (words,), false for words to leave out of their bags
        """
        weights = None if kept is None else kept.to(self.embedding.weight.dtype)
        sentences = self.embedding(documents.words, documents.offsets, weights)  # Eq. 1
        return self.gru(self.dropout(sentences)[readings])[0].float()  # Eq. 2
