"""The network. A word attends to the words of its own level and of earlier ones, by their relative rank.

No later insertion changes what a word saw, so a whole tree trains in one pass, and decoding can cache.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_coherence.tree.insertion.trees import UNPLACED, Trees
from fairseq_coherence.tree.insertion.turns import Turns
from fairseq_coherence.tree.networks.base import EncodedSource, TreeOptions
from fairseq_coherence.tree.networks.transformer import StackSizes, TreeTransformer
from fairseq_coherence.tree.structure import EDGE
from fairseq_coherence.tree.vocabulary import OutputVocabulary

MAX_DISTANCE = 8  # in attention, words further apart than this look equally far
MAX_COUNT = 64  # ranks and levels from here on share an embedding
_DISTANCES = 2 * MAX_DISTANCE + 1
_BIAS_SCALE = 4.0  # Adam moves every weight at one pace, and attention's offsets have far to go


class WordInputs(NamedTuple):
    """What the network reads of each word, as things stood when its level was complete."""

    words: Tensor  # (..., 3): the word, and its neighbours on the left and on the right
    counts: Tensor  # (..., 3): words to its left, words to its right, and its `stage`


def stage(levels: Tensor | int, gaps: Tensor) -> Tensor:
    """0 for a given word, 1 for a given word with a gap on its left, and level + 1 for a written one."""
    return levels + (gaps | (levels > 0))


class InsertionNetwork(TreeTransformer):
    """The tree transformer's encoder, layers and outputs, with a token for each word, not each slot."""

    attaches: Tensor  # (vocabulary,): the subwords that join a neighbour to make one word
    count_offsets: Tensor

    def __init__(
        self,
        options: TreeOptions,
        encoder: StackSizes,
        decoder: StackSizes,
        vocabulary: OutputVocabulary,
        gaps_in_turn: bool = False,
    ) -> None:
        super().__init__(options, encoder, decoder)
        self.gaps_in_turn = gaps_in_turn
        self.count_embedding = nn.Embedding(3 * MAX_COUNT, decoder.dim)
        nn.init.normal_(self.count_embedding.weight, std=0.2)
        # A row for each distance to an earlier word, then the same for words of the same level.
        self.distance_bias = nn.Embedding(2 * _DISTANCES, decoder.layers * decoder.heads)
        distances = torch.arange(-MAX_DISTANCE, MAX_DISTANCE + 1).abs().repeat(2)
        slopes = (0.5 ** torch.arange(1, decoder.heads + 1)).repeat(decoder.layers)
        with torch.no_grad():  # near words first, as in ALiBi (Press et al. 2022)
            self.distance_bias.weight.copy_(-distances[:, None] * slopes / _BIAS_SCALE)
        self.slot_projection = nn.Linear(decoder.dim, 2 * decoder.dim)

        attaches = torch.tensor([vocabulary.sticks(word) for word in range(options.vocabulary)])
        attaches[: EDGE + 1] = False
        self.has_subwords, self.attaches_to_left = bool(attaches.any()), vocabulary.to_left
        self.register_buffer("attaches", attaches, persistent=False)
        self.register_buffer("count_offsets", torch.arange(3) * MAX_COUNT, persistent=False)

    def embed_words(self, inputs: WordInputs) -> Tensor:
        """(..., dim)."""
        assert self.slot_context is not None
        words = self.embedding(inputs.words)
        counts = self.count_embedding(inputs.counts.clamp(0, MAX_COUNT - 1) + self.count_offsets)
        return words[..., 0, :] + self.slot_context(words[..., 1:, :].flatten(-2)) + counts.sum(-2)

    def attention_biases(self, distances: Tensor, same_level: Tensor, hidden: Tensor) -> tuple[Tensor, ...]:
        """For each layer, (batch, heads, queries, keys). The arguments are (batch, queries, keys)."""
        rows = distances.clamp(-MAX_DISTANCE, MAX_DISTANCE) + (same_level * _DISTANCES + MAX_DISTANCE)
        biases = F.embedding(rows, self.distance_bias.weight * _BIAS_SCALE)
        biases = biases.masked_fill(hidden[..., None], -torch.inf).permute(0, 3, 1, 2)
        return biases.contiguous().split(self.sizes.heads, 1)

    def slot_features(self, states: Tensor) -> Tensor:
        """(..., 2, dim), from the last layer's output (..., dim): each word's left slot, then its right."""
        return self.slot_projection(self.norm(states)).unflatten(-1, (2, -1))

    def read_trees(self, encoded: EncodedSource, trees: Trees, after: Tensor, before: Tensor) -> Tensor:
        """(batch, 2 * length, dim): all slots, in one pass. `after` and `before` are `trees.neighbours()`."""
        turns = Turns.of(trees) if self.gaps_in_turn else None
        levels = trees.levels if turns is None else turns.levels
        # Of all that is read: the words, and then any cues.
        positions = torch.arange(levels.size(1), device=levels.device).expand_as(levels)
        read = torch.stack([positions, after, before, levels, stage(levels, trees.gaps)])
        if turns is not None:
            cues = after.gather(1, turns.gap_ends).clamp(min=0)
            of_cues = torch.stack([cues, cues - 1, turns.gap_ends, turns.cue_levels, turns.cue_levels + 1])
            read = torch.cat([read, of_cues], 2)
        keys = F.pad(levels, (0, read.size(2) - levels.size(1)), value=UNPLACED + 1)[:, None, :]
        positions, after, before, levels, stages = read
        visible = keys <= levels[:, :, None]
        ranks = visible.cumsum(2) - 1  # (batch, i, j): of word j among the words that i sees
        own_rank, last_rank = ranks.gather(2, positions[:, :, None])[:, :, 0], ranks[:, :, -1]
        between_edges = F.pad(trees.words, (1, 1), value=EDGE)
        inputs = WordInputs(
            torch.stack([between_edges.gather(1, places + 1) for places in (positions, after, before)], 2),
            torch.stack([own_rank, last_rank - own_rank, stages], 2),
        )
        biases = self.attention_biases(ranks - own_rank[:, :, None], keys == levels[:, :, None], ~visible)
        drop = self.options.dropout * self.training
        x = F.dropout(self.embed_words(inputs), drop)
        for number, (layer, bias) in enumerate(zip(self.layers, biases, strict=True), start=1):
            source = (encoded.tensors[0], encoded.tensors[number]) if encoded.tensors else None
            x = layer.whole(x, bias, source, drop)
        features = self.slot_features(x)
        return (features if turns is None else turns.slot_features(features)).flatten(1, 2)
