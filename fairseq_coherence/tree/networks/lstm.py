"""The LSTM policy: it reads a tree's actions in level order."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from fairseq_coherence.devices import to_device
from fairseq_coherence.tree.networks.base import (
    Encoded,
    Request,
    TreeNetwork,
    TreeOptions,
    WordEmbedding,
    dropout,
)
from fairseq_coherence.tree.structure import PAD, UNKNOWN
from fairseq_coherence.tree.trajectories import SlotColumns, slot_rows


class TreeLSTM(TreeNetwork):
    """The mean of the encoded source sets the first state and is added to every input.

    A bag is encoded word by word. A sentence goes through a bidirectional LSTM, and is also attended to.
    """

    def __init__(self, options: TreeOptions, dim: int, hidden: int, layers: int) -> None:
        super().__init__(options, dim)
        self.lstm = nn.LSTM(dim, hidden, layers, batch_first=True, dropout=options.dropout * (layers > 1))
        self.output = nn.Linear(hidden, dim)
        if options.source != "none":
            self.first_state = nn.Linear(dim, layers * hidden)
        if options.source == "bag":
            self.word_encoder = nn.Sequential(nn.Linear(dim, 4 * dim), nn.ReLU(), nn.Linear(4 * dim, dim))
            # At torch's default scale, bags differ by 0.06 where words differ by 1. The policy then first
            # learns to write without its bag, and a quarter of the encoder's units can die meanwhile.
            with torch.no_grad():
                self.word_encoder.get_parameter("2.weight").mul_(6)
        if options.source == "sequence":
            shared = options.share_source_embedding
            self.source_embedding = (
                self.embedding if shared else WordEmbedding(options.source_vocabulary, dim)
            )
            self.sentence_encoder = nn.LSTM(dim, dim, batch_first=True, bidirectional=True)
            self.attention_output = nn.Linear(2 * dim, dim)

    def encode(self, source: Tensor) -> Encoded:
        """The tensors are the mean (batch, dim) and, for a sentence, its states and their mask."""
        if self.options.source == "none":
            return Encoded(len(source))
        if self.options.source == "bag":
            source = self.embedding.known(source).sort(1, descending=True).values  # the same sum in any order
            real = source >= UNKNOWN
            return Encoded(len(source), (_mean(self.word_encoder(self.embedding(source)), real),))
        real = source != PAD
        words = dropout(self.source_embedding(source), self.options.dropout, self.training)
        packed = pack_padded_sequence(words, real.sum(1).cpu(), batch_first=True, enforce_sorted=False)
        both, _ = pad_packed_sequence(self.sentence_encoder(packed)[0], True, total_length=source.size(1))
        states = both.unflatten(2, (2, -1)).sum(2)
        return Encoded(len(source), (_mean(states, real), states, real))

    def forward(self, encoded: Encoded, slots: Tensor) -> Tensor:
        x = dropout(self.embed_slots(SlotColumns.of(slots)), self.options.dropout, self.training)
        if encoded.tensors:
            x = x + encoded.tensors[0][:, None]
        hidden, cell = self.start(encoded).permute(2, 1, 0, 3).contiguous()
        states, _ = self.lstm(x, (hidden, cell))
        return self.features(encoded, dropout(states, self.options.dropout, self.training))

    def start(self, encoded: Encoded) -> Tensor:
        """(batch, layers, 2, hidden): the hidden state and the cell."""
        shape = (encoded.size, self.lstm.num_layers, self.lstm.hidden_size)
        hidden = self.output.weight.new_zeros(shape)
        if encoded.tensors:
            hidden = self.first_state(encoded.tensors[0]).view(shape).tanh()
        return torch.stack([hidden, torch.zeros_like(hidden)], 2)

    def features(self, encoded: Encoded, states: Tensor) -> Tensor:
        """(batch, steps, dim), from the top layer's states (batch, steps, hidden)."""
        x = self.output(states)
        if self.options.source != "sequence":
            return x
        _, memory, real = encoded.tensors
        attended = F.scaled_dot_product_attention(x, memory.to(x.dtype), memory.to(x.dtype), real[:, None])
        return self.attention_output(torch.cat([x, attended], 2))

    def reader(self, encoded: Encoded) -> "LSTMReader":
        return LSTMReader(self, encoded)


def _mean(vectors: Tensor, real: Tensor) -> Tensor:
    return (vectors * real[..., None]).sum(1) / real.sum(1, keepdim=True).clamp(min=1)


class LSTMReader:
    """A state is a (layers, 2, hidden) tensor."""

    reads_many = False

    def __init__(self, network: TreeLSTM, encoded: Encoded) -> None:
        self.network, self.encoded = network, encoded
        self.first = network.start(encoded)

    def read(self, requests: Sequence[Request]) -> tuple[Tensor, Sequence[Any]]:
        network = self.network
        table = np.array([(row, *slot_rows(tree, start, stop)[0]) for row, _, tree, start, stop in requests])
        columns = to_device(table, self.first.device)
        encoded = self.encoded.select(columns[:, 0])
        x = network.embed_slots(SlotColumns.of(columns[:, 1:]))
        if encoded.tensors:
            x = x + encoded.tensors[0]
        before = torch.stack([self.first[r.row] if r.state is None else r.state for r in requests])
        after = []
        # Cell by cell, since nn.LSTM repacks its weights on every call.
        for layer, weights in enumerate(network.lstm.all_weights):
            x, cell = torch.lstm_cell(x, before[:, layer].unbind(1), *weights)  # type: ignore[arg-type]
            after += [x, cell]
        return network.features(encoded, x[:, None])[:, 0], torch.stack(after, 1).view_as(before).unbind(0)
