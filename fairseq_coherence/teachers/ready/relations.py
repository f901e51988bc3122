"""Does a sentence contradict an earlier one of its text, or say it again?

An entailment model assumes that both describe one moment, and so calls successive steps contradictions.
Its adapters have learned that a text moves on.
"""

import enum
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_coherence.devices import without_gradients
from fairseq_coherence.teachers.ready.base_models import open_model, open_tokenizer
from fairseq_coherence.teachers.ready.batching import Memory, in_batches, in_pieces, padded
from fairseq_coherence.teachers.ready.layers import Adapter
from fairseq_coherence.teachers.ready.reading import Pair, marks_of, tokens_of

PIECE_TOKENS = 62  # so that a pair stays within the 128 distances that DeBERTa tells apart exactly
ADAPTED_LAYERS = 8
ADAPTED = ("attention.self.query_proj", "attention.self.value_proj", "intermediate.dense", "output.dense")


class Relation(enum.IntEnum):
    """In the order of the base model's labels."""

    CONTRADICTION = 0
    REPEAT = 1
    HARMLESS = 2


class RelationNetwork(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        model = open_model(folder, "DebertaV2ForSequenceClassification")
        self.embeddings = model.deberta.embeddings
        self.encoder = model.deberta.encoder
        self.pooler = model.pooler
        self.classifier = model.classifier
        adapted = [
            layer.get_submodule(name) for layer in self.encoder.layer[-ADAPTED_LAYERS:] for name in ADAPTED
        ]
        self.adapters = nn.ModuleList(map(Adapter, [*adapted, self.pooler.dense]))
        self.tokenizer = open_tokenizer(folder)
        self.memory = Memory(self.logits)

    @property
    def device(self) -> torch.device:
        return self.classifier.weight.device

    def forward(self, sentences: Sequence[tuple[str, str]]) -> np.ndarray:
        """(pairs, 2): the log-odds of a contradiction and of a repeat, for each earlier and later sentence.

        A long sentence contradicts if any of its pieces does, and repeats if all do.
        """
        by_pair = [self.pairs(earlier, later) for earlier, later in sentences]
        found = iter(self.memory([pair for pairs in by_pair for pair in pairs]))
        odds = np.zeros((len(sentences), 2), np.float32)
        for row, pairs in enumerate(by_pair):
            contradiction, repeat, harmless = np.stack([next(found) for _ in pairs]).T
            odds[row, Relation.CONTRADICTION] = (contradiction - np.logaddexp(repeat, harmless)).max()
            odds[row, Relation.REPEAT] = (repeat - np.logaddexp(contradiction, harmless)).min()
        return odds

    def pairs(self, earlier: str, later: str) -> list[Pair]:
        """Each piece of the later sentence, after the piece of the earlier that shares most of its tokens."""
        contexts, candidates = (
            in_pieces(tokens_of(self.tokenizer, sentence), PIECE_TOKENS) for sentence in (earlier, later)
        )
        return [Pair(_most_like(piece, contexts), piece) for piece in candidates]

    def logits(self, pairs: Sequence[Pair]) -> Tensor:
        """(pairs, relations)"""
        start, end = marks_of(self.tokenizer)
        rows = [(start, *pair.context, end, *pair.candidate, end) for pair in pairs]
        return in_batches(self._read, rows, list(map(len, rows)), self.device)

    def _read(self, rows: list[tuple[int, ...]]) -> Tensor:
        ids, is_token = padded(rows, self.device)  # (pairs, tokens)
        width = ids.size(1)
        with without_gradients():
            states = self.embeddings(ids)
        # Each layer projects every distance that it is given, so it gets only those that occur.
        distances = self.encoder.get_rel_embedding()
        middle = len(distances) // 2
        distances = distances[middle - width : middle + width]
        positions = torch.arange(width, device=self.device)
        offsets = (positions.unsqueeze(1) - positions).unsqueeze(0)  # (1, tokens, tokens)
        for layer in self.encoder.layer:
            layer.attention.self.pos_ebd_size = width
            states, _ = layer(states, is_token[:, None, None], relative_pos=offsets, rel_embeddings=distances)
        return self.classifier(self.pooler(states))


def _most_like(piece: tuple[int, ...], others: list[tuple[int, ...]]) -> tuple[int, ...]:
    return max(others, key=lambda other: len(set(piece).intersection(other)))
