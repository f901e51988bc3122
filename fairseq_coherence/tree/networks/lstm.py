"""The LSTM policy: it reads a tree's actions in level order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from fairseq_coherence.devices import to_device
from fairseq_coherence.tree.networks.base import (
    EncodedSource,
    SlotRange,
    TreeEmbedding,
    TreeNetwork,
    TreeOptions,
)
from fairseq_coherence.tree.structure import EDGE, PAD, UNKNOWN
from fairseq_coherence.tree.trajectories import SlotColumns, slot_rows


class TreeLSTM(TreeNetwork):
    """The mean of the encoded source sets the first state and is added to every input.

    A sentence goes through a bidirectional LSTM, and is also attended to. A bag is encoded word by word.
    With `bag_attention`, each slot reads the mean of the words that are still unused, and attends to them.
    """

    def __init__(
        self, options: TreeOptions, dim: int, hidden: int, layers: int, bag_attention: bool = False
    ) -> None:
        super().__init__(options, dim)
        self.lstm = nn.LSTM(dim, hidden, layers, batch_first=True, dropout=options.dropout * (layers > 1))
        self.output = nn.Linear(hidden, dim)
        if options.source != "none":
            self.first_state = nn.Linear(dim, layers * hidden)
        if options.source == "bag":
            self.word_encoder = nn.Sequential(nn.Linear(dim, 4 * dim), nn.ReLU(), nn.Linear(4 * dim, dim))
        self.attends_to_bag = bag_attention and options.source == "bag"
        if self.attends_to_bag:
            self.bag_query = nn.Linear(hidden, dim)
            self.bag_output = nn.Linear(dim, dim, bias=False)
            nn.init.eye_(self.bag_output.weight)  # the output layer is tied, so this starts as copying
        if options.source == "sequence":
            shared = options.share_source_embedding
            self.source_embedding = (
                self.embedding if shared else TreeEmbedding(options.source_vocabulary, dim)
            )
            self.sentence_encoder = nn.LSTM(dim, dim, batch_first=True, bidirectional=True)
            self.attention_output = nn.Linear(2 * dim, dim)

    def encode(self, source: Tensor) -> EncodedSource:
        """The mean (batch, dim), then a sentence's states and their mask, or a bag's states and its ids."""
        if self.options.source == "none":
            return EncodedSource(len(source))
        if self.options.source == "bag":
            source = self.embedding.known(source).sort(1, descending=True).values  # the same sum in any order
            states = self.word_encoder(self.embedding(source))
            mean = _mean(states, source >= UNKNOWN)
            return EncodedSource(len(source), (mean, states, source) if self.attends_to_bag else (mean,))
        real = source != PAD
        words = F.dropout(self.source_embedding(source), self.options.dropout, self.training)
        packed = pack_padded_sequence(words, real.sum(1).cpu(), batch_first=True, enforce_sorted=False)
        both, _ = pad_packed_sequence(self.sentence_encoder(packed)[0], True, total_length=source.size(1))
        states = both.unflatten(2, (2, -1)).sum(2)
        return EncodedSource(len(source), (_mean(states, real), states, real))

    def forward(self, encoded: EncodedSource, slots: Tensor) -> Tensor:
        columns = SlotColumns.of(slots)
        unused = None
        if self.attends_to_bag:
            uses = self.bag_matches(encoded, columns.previous).cumsum(1)
            unused = unused_words(encoded.tensors[2], uses)
        x = F.dropout(self.embed_slots(columns), self.options.dropout, self.training)
        hidden, cell = self.start(encoded).permute(2, 1, 0, 3).contiguous()
        states, _ = self.lstm(self.with_source(x, encoded, unused), (hidden, cell))
        return self.features(encoded, F.dropout(states, self.options.dropout, self.training), unused)

    def bag_matches(self, encoded: EncodedSource, actions: Tensor) -> Tensor:
        """(batch, steps, bag): whether each of `actions` (batch, steps) is that word of the bag."""
        return self.embedding.known(actions)[:, :, None] == encoded.tensors[2][:, None]

    def with_source(self, x: Tensor, encoded: EncodedSource, unused: Tensor | None) -> Tensor:
        """The LSTM's inputs: the slots `x` (batch, steps, dim) plus the mean of the source."""
        if unused is not None:
            shares = unused / unused.sum(2, keepdim=True)
            return x + shares.to(x.dtype) @ encoded.tensors[1]
        return x + encoded.tensors[0][:, None] if encoded.tensors else x

    def start(self, encoded: EncodedSource) -> Tensor:
        """(batch, layers, 2, hidden): the hidden state and the cell."""
        shape = (encoded.size, self.lstm.num_layers, self.lstm.hidden_size)
        hidden = self.output.weight.new_zeros(shape)
        if encoded.tensors:
            hidden = self.first_state(encoded.tensors[0]).view(shape).tanh()
        return torch.stack([hidden, torch.zeros_like(hidden)], 2)

    def features(self, encoded: EncodedSource, states: Tensor, unused: Tensor | None) -> Tensor:
        """(batch, steps, dim), from the top layer's states (batch, steps, hidden)."""
        x = self.output(states)
        if unused is not None:
            words = self.embedding(encoded.tensors[2]).to(x.dtype)
            attended = F.scaled_dot_product_attention(self.bag_query(states), words, words, unused)
            return x + self.bag_output(attended)
        if self.options.source != "sequence":
            return x
        _, memory, real = encoded.tensors
        attended = F.scaled_dot_product_attention(x, memory.to(x.dtype), memory.to(x.dtype), real[:, None])
        return self.attention_output(torch.cat([x, attended], 2))

    def reader(self, encoded: EncodedSource) -> "LSTMReader":
        return LSTMReader(self, encoded)


def unused_words(bag: Tensor, uses: Tensor) -> Tensor:
    """(batch, steps, bag): the words that are still to be written, and the end symbol, so never nothing.

    Args:
        bag: (batch, bag), ids
        uses: (batch, steps, bag), how often each word has been written
    """
    earlier_copies = (bag[:, :, None] == bag[:, None]).tril(-1).sum(2)
    is_left = (earlier_copies[:, None] >= uses) & (bag >= UNKNOWN)[:, None]
    return is_left | (bag == EDGE)[:, None]


def _mean(vectors: Tensor, real: Tensor) -> Tensor:
    return (vectors * real[..., None]).sum(1) / real.sum(1, keepdim=True).clamp(min=1)


class _State(NamedTuple):
    lstm: Tensor  # (layers, 2, hidden)
    uses: Tensor  # (bag,): how often each word of the bag has been written; empty without bag attention


class LSTMReader:
    reads_many = False

    def __init__(self, network: TreeLSTM, encoded: EncodedSource) -> None:
        self.network, self.encoded = network, encoded
        lstm = network.start(encoded)
        bag_size = encoded.tensors[2].size(1) if network.attends_to_bag else 0
        self.first = [_State(row, lstm.new_zeros(bag_size, dtype=torch.long)) for row in lstm]
        self.device = lstm.device

    def read(self, requests: Sequence[SlotRange]) -> tuple[Tensor, Sequence[Any]]:
        network = self.network
        table = np.array([(row, *slot_rows(tree, start, stop)[0]) for row, _, tree, start, stop in requests])
        columns = to_device(table, self.device)
        encoded = self.encoded.select(columns[:, 0])
        slots = SlotColumns.of(columns[:, None, 1:])
        states = [request.state or self.first[request.row] for request in requests]
        before = torch.stack([state.lstm for state in states])
        uses = torch.stack([state.uses for state in states])
        unused = None
        if network.attends_to_bag:
            uses = uses + network.bag_matches(encoded, slots.previous)[:, 0]
            unused = unused_words(encoded.tensors[2], uses[:, None])
        x = network.with_source(network.embed_slots(slots), encoded, unused)[:, 0]
        after = []
        # Cell by cell, since nn.LSTM repacks its weights on every call.
        for layer, weights in enumerate(network.lstm.all_weights):
            x, cell = torch.lstm_cell(x, before[:, layer].unbind(1), *weights)  # type: ignore[arg-type]
            after += [x, cell]
        features = network.features(encoded, x[:, None], unused)[:, 0]
        return features, list(map(_State, torch.stack(after, 1).view_as(before), uses))
