"""What the tree policies share: how a slot is embedded, and how features become probabilities."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_coherence.tree.structure import END, PATH_STEPS, UNKNOWN, GrowingTree
from fairseq_coherence.tree.trajectories import SlotColumns

SourceKind = Literal["none", "bag", "sequence"]


@dataclass(frozen=True)
class TreeOptions:
    source: SourceKind
    source_vocabulary: int
    vocabulary: int
    share_source_embedding: bool
    tree_encoding: bool
    end_head: bool
    level_parallel: bool
    slot_context: bool
    dropout: float


@dataclass
class EncodedSource:
    """What a decoder needs of its inputs. Every tensor's first dimension is the batch."""

    size: int
    tensors: tuple[Tensor, ...] = ()

    def select(self, rows: Tensor) -> "EncodedSource":
        return EncodedSource(len(rows), tuple(tensor.index_select(0, rows) for tensor in self.tensors))


class SlotRange(NamedTuple):
    """Read slots `start` to `stop` - 1 of a tree. `state` is what reading the earlier ones returned."""

    row: int
    state: Any
    tree: GrowingTree
    start: int
    stop: int


class SlotReader(Protocol):
    """Incremental decoding, without dropout. A state can be continued in many ways, at any later time."""

    reads_many: bool  # whether a request may hold more than one slot

    def read(self, requests: Sequence[SlotRange]) -> tuple[Tensor, Sequence[Any]]:
        """The features (slots, dim) of all requests, and their states.

        Requests come in the order of their rows. A row that one call leaves out is finished for good.
        """


class TreeEmbedding(nn.Embedding):
    """Unit-variance vectors. Ids past the table are words typed while decoding, and read as unknown."""

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.embedding_dim**-0.5)

    def known(self, ids: Tensor) -> Tensor:
        return ids.masked_fill(ids >= self.num_embeddings, UNKNOWN)

    def forward(self, ids: Tensor) -> Tensor:
        return F.embedding(self.known(ids), self.weight) * math.sqrt(self.embedding_dim)


class PathEncoding(nn.Module):
    """The next slot's tree encoding (Welleck et al.), mapped linearly to the model's width."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.decay_logit = nn.Parameter(torch.tensor([2.0]))
        self.projection = nn.Linear(2 * PATH_STEPS, dim, bias=False)
        nn.init.normal_(self.projection.weight, std=0.5)

    def pairs(self, path: Tensor, depth: Tensor) -> Tensor:
        """(..., 2 * PATH_STEPS): a one-hot pair for each turn, latest first, the k-th times p^k."""
        k = torch.arange(PATH_STEPS, device=path.device)
        scale = self.decay_logit.float().sigmoid() ** k * (k < depth.unsqueeze(-1))
        right = ((path.unsqueeze(-1) >> k) & 1) * scale
        return torch.stack([scale - right, right], -1).flatten(-2)

    def forward(self, path: Tensor, depth: Tensor) -> Tensor:
        return self.projection(self.pairs(path, depth).to(self.projection.weight.dtype))


class TreeNetwork(nn.Module):
    """A policy over the actions of a growing tree. The output layer is tied to the word embedding."""

    output_mask: Tensor

    def __init__(self, options: TreeOptions, dim: int) -> None:
        super().__init__()
        self.options = options
        self.embedding = TreeEmbedding(options.vocabulary, dim)
        bias = torch.zeros(options.vocabulary)
        bias[END] = math.log(options.vocabulary)  # half of all actions are `<end>`
        self.output_bias = nn.Parameter(bias)
        self.end_head = nn.Linear(dim, 1) if options.end_head else None
        self.path_encoding = PathEncoding(dim) if options.tree_encoding else None
        self.slot_context = nn.Linear(2 * dim, dim, bias=False) if options.slot_context else None
        mask = torch.zeros(options.vocabulary)
        mask[END if options.end_head else END + 1 : UNKNOWN] = -torch.inf
        self.register_buffer("output_mask", mask, persistent=False)

    @contextmanager
    def without_unknown_word(self) -> Iterator[None]:
        """Inside the block, the policy cannot write `<unk>`."""
        mask = self.output_mask
        self.output_mask = mask.masked_fill(
            torch.arange(len(mask), device=mask.device) == UNKNOWN, -torch.inf
        )
        try:
            yield
        finally:
            self.output_mask = mask

    def encode(self, source: Tensor) -> EncodedSource:
        """`source` (batch, length) holds an end symbol in each row, and is padded on the right."""
        raise NotImplementedError

    def forward(self, encoded: EncodedSource, slots: Tensor) -> Tensor:
        """Features (batch, steps, dim) of whole trees' slots (batch, steps, columns), in one pass."""
        raise NotImplementedError

    def reader(self, encoded: EncodedSource) -> SlotReader:
        raise NotImplementedError

    def readable(self, tree: GrowingTree) -> int:
        """How many of an unfinished tree's slots can be read before its next action is known."""
        stop = len(tree.actions) + 1
        if self.options.level_parallel:
            depth = tree.next_slot.depth
            while stop < len(tree.slots) and tree.slots[stop].depth == depth:
                stop += 1
        return stop

    def embed_slots(self, slots: SlotColumns) -> Tensor:
        """(..., dim). A level-parallel slot reads its parent: the action before it may be of its level."""
        level_parallel = self.options.level_parallel
        word = (
            torch.where((slots.path & 1).bool(), slots.left, slots.right)
            if level_parallel
            else slots.previous
        )
        if self.slot_context is None:
            x = self.embedding(word)
        else:
            words = self.embedding(torch.stack([word, slots.left, slots.right], -1))
            own, neighbours = words.flatten(-2).tensor_split([words.size(-1)], -1)
            x = own + self.slot_context(neighbours)
        return x if self.path_encoding is None else x + self.path_encoding(slots.path, slots.depth)

    def end_logits(self, features: Tensor, temperature: float = 1.0, threshold: float = 0.5) -> Tensor:
        """(slots,) in float32. The logit is 0 where the head's probability equals `threshold`."""
        assert self.end_head is not None
        logits = self.end_head(features).view(-1).float()
        if threshold != 0.5:
            logits = logits - math.log(threshold / (1 - threshold))
        return logits if temperature == 1 else logits / temperature

    def output_log_probs(self, features: Tensor, temperature: float = 1.0) -> Tensor:
        """(slots, vocabulary) in float32: over the words alone with an end head, else over END too."""
        logits = F.linear(features, self.embedding.weight, self.output_bias + self.output_mask).float()
        return (logits if temperature == 1 else logits / temperature).log_softmax(1)

    def output_parameters(self, words: Tensor) -> tuple[Tensor, Tensor]:
        """The output layer's weights (..., dim) and biases (...) for a few words."""
        words = self.embedding.known(words)
        return self.embedding.weight[words], self.output_bias[words]

    def word_scorer(self, words: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        """A function that gives the logits of a few `words` (batch, length), without projecting to all.

        It takes features (slots, dim) and each slot's row (slots,), and returns (slots, length) in float32.
        """
        weights, biases = (tensor.float() for tensor in self.output_parameters(words))
        return lambda features, rows: (weights[rows] * features[:, None]).sum(2) + biases[rows]

    def score(
        self,
        features: Tensor,
        word_steps: Tensor,
        words: Tensor,
        temperature: float = 1.0,
        threshold: float = 0.5,
    ) -> tuple[Tensor, Tensor]:
        """Log-probabilities of `<end>` at all slots (slots,), and of some words at some (word steps, words).

        Args:
            features: (slots, dim)
            word_steps: (word steps,), an index into the slots. With an end head only these are projected.
            words: (word steps, words)
        """
        words = self.embedding.known(words)
        if self.end_head is None:
            columns = words.new_full((len(features), 1 + words.size(1)), END)
            columns[word_steps, 1:] = words
            log_probs = self.output_log_probs(features, temperature).gather(1, columns)
            return log_probs[:, 0], log_probs[word_steps, 1:]
        ends = self.end_logits(features, temperature, threshold)
        log_probs = self.output_log_probs(features[word_steps], temperature).gather(1, words)
        return F.logsigmoid(ends), log_probs + F.logsigmoid(-ends[word_steps, None])
