"""What a sentence is about, and what it does in a text, from a sentence encoder that sees it alone."""

import enum
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_coherence.devices import to_device
from fairseq_coherence.teachers.ready.base_models import open_model, open_tokenizer
from fairseq_coherence.teachers.ready.batching import Memory, in_batches, in_pieces, padded
from fairseq_coherence.teachers.ready.reading import marks_of, tokens_of

PIECE_TOKENS = 126  # a longer sentence is the mean of its pieces
DETECTORS = 128


class Role(enum.IntEnum):
    STATEMENT = 0
    ENTRY = 1  # of a list or a table, a formula, or an answer of a word or two
    VERSE = 2
    FRAME = 3  # a greeting, a heading, a lead-in or a sign-off
    FILLER = 4
    REQUEST = 5  # what a prompt says: a question or a task


class Meaning(NamedTuple):
    vector: np.ndarray  # (hidden,), of length 1
    roles: np.ndarray  # (roles,), probabilities


class RoleHead(nn.Module):
    """One specific word makes a sentence say something, so it reads single tokens and their mean."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.detectors = nn.Linear(2 * hidden, DETECTORS)
        self.output = nn.Linear(2 * DETECTORS + 1, len(Role))

    def forward(self, states: Tensor, is_token: Tensor) -> Tensor:
        """(sentences, roles), logits.

        Args:
            states: (sentences, tokens, 2 * hidden)
            is_token: (sentences, tokens)
        """
        found = F.relu(self.detectors(states)) * is_token.unsqueeze(2)
        lengths = is_token.sum(1, keepdim=True)
        return self.output(torch.cat([found.sum(1) / lengths, found.amax(1), lengths.log()], 1))


class MeaningNetwork(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        encoder = open_model(folder, "BertModel")
        self.embeddings = encoder.embeddings
        self.layers = encoder.encoder.layer
        self.roles = RoleHead(encoder.config.hidden_size)
        self.tokenizer = open_tokenizer(folder)
        self.memory = Memory(self._vectors_and_roles)

    @property
    def device(self) -> torch.device:
        return self.roles.output.weight.device

    def forward(self, sentences: Sequence[str]) -> list[Meaning]:
        return [Meaning(row[: -len(Role)], row[-len(Role) :]) for row in self.memory(sentences)]

    def pieces(self, sentence: str) -> list[tuple[int, ...]]:
        start, end = marks_of(self.tokenizer)
        return [
            (start, *piece, end) for piece in in_pieces(tokens_of(self.tokenizer, sentence), PIECE_TOKENS)
        ]

    def states(self, pieces: Sequence[tuple[int, ...]]) -> tuple[Tensor, Tensor]:
        """What `RoleHead` reads: the middle layer for the style, and the last for the topic."""
        ids, is_token = padded(pieces, self.device)
        layers = [self.embeddings(ids, token_type_ids=torch.zeros_like(ids))]
        for layer in self.layers:
            layers.append(layer(layers[-1], is_token[:, None, None]))
        return torch.cat([layers[len(layers) // 2], layers[-1]], 2), is_token

    def _vectors_and_roles(self, sentences: list[str]) -> Tensor:
        """(sentences, hidden + roles)"""
        by_sentence = list(map(self.pieces, sentences))
        pieces = [piece for each in by_sentence for piece in each]
        found = in_batches(self._read, pieces, list(map(len, pieces)), self.device)
        owners = to_device([row for row, each in enumerate(by_sentence) for _ in each], self.device)
        sums = found.new_zeros(len(sentences), found.size(1)).index_add(0, owners, found)
        vectors, roles = sums[:, : -len(Role)], sums[:, -len(Role) :]
        return torch.cat([F.normalize(vectors, dim=1), F.normalize(roles, p=1, dim=1)], 1)

    def _read(self, pieces: list[tuple[int, ...]]) -> Tensor:
        states, is_token = self.states(pieces)
        _, last_layer = states.chunk(2, 2)
        vectors = (last_layer * is_token.unsqueeze(2)).sum(1)
        return torch.cat([vectors, self.roles(states, is_token).softmax(1)], 1)
