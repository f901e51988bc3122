"""ALBERT with adapters: does this sentence follow these, and if not, what is wrong with it?"""

import enum
from collections.abc import Sequence
from itertools import accumulate, chain
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_coherence.devices import to_device, without_gradients
from fairseq_coherence.teachers.ready.base_models import open_model
from fairseq_coherence.teachers.ready.reading import Pair

RANK = 16
ADAPTED_PASSES = 8  # ALBERT passes through one layer 12 times. The first passes stay as they were pretrained.
HEAD_SCALE = 0.2  # so that the head and the adapters can share one learning rate
START, SEPARATOR = 2, 3  # ALBERT's [CLS] and [SEP]


class Verdict(enum.IntEnum):
    """What a candidate is."""

    NEXT = 0
    EARLIER = 1  # it belongs before the context
    LATER = 2  # something is missing between
    FOREIGN = 3  # from another text
    REPEATED = 4
    GARBLED = 5
    GENERATED = 6  # by a weak language model


class Judgement(NamedTuple):
    verdicts: Tensor  # (pairs, verdicts), logits
    end: Tensor  # (pairs,), the logit that the text ends after the candidate

    @property
    def fit(self) -> Tensor:
        """(pairs,): the logit that the candidate is the next sentence."""
        return self.verdicts[:, Verdict.NEXT] - self.verdicts[:, 1:].logsumexp(1)


class Adapter(nn.Module):
    """A change of low rank to one of the encoder's weights (Hu et al. 2022)."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(RANK, linear.in_features) / linear.in_features**0.5)
        self.up = nn.Parameter(torch.zeros(linear.out_features, RANK))

    def forward(self, states: Tensor) -> Tensor:
        return F.linear(F.linear(states, self.down), self.up) / RANK**0.5


class PairNetwork(nn.Module):
    """Pairs are read end to end, with no padding. Only attention looks at them one by one."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        albert = open_model(folder, "AlbertModel")
        self.config = albert.config
        self.embeddings = albert.embeddings
        self.widening = albert.encoder.embedding_hidden_mapping_in
        self.layer = albert.encoder.albert_layer_groups[0].albert_layers[0]
        self.pooler = albert.pooler
        self.adapters = nn.ModuleDict({name: Adapter(linear) for name, linear in self._linears().items()})
        self.head = nn.Linear(3 * self.config.hidden_size, len(Verdict) + 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def forward(self, pairs: Sequence[Pair]) -> Judgement:
        logits = self.head(HEAD_SCALE * self.features(pairs)).float()
        return Judgement(logits[:, :-1], logits[:, -1])

    def features(self, pairs: Sequence[Pair]) -> Tensor:
        """(pairs, 3 * hidden): ALBERT's pooled vector, and the mean and maximum over the candidate."""
        lengths = [len(pair.context) + len(pair.candidate) + 3 for pair in pairs]
        passes = self.config.num_hidden_layers
        frozen_passes = max(0, passes - ADAPTED_PASSES)
        with without_gradients():
            states = self._embed(pairs)  # (tokens, hidden)
            for _ in range(frozen_passes):
                states = self._pass(states, lengths, states, lengths, adapted=False)
        for _ in range(frozen_passes, passes - 1):
            states = self._pass(states, lengths, states, lengths)

        # Of the last pass, only each pair's first token is needed.
        starts = to_device([0, *accumulate(lengths[:-1])], self.device)
        first_tokens = self._pass(states[starts], [1] * len(pairs), states, lengths)
        pooled = torch.tanh(self.pooler(first_tokens))
        candidates = [
            tokens[len(pair.context) + 2 :] for pair, tokens in zip(pairs, states.split(lengths), strict=True)
        ]
        means = torch.stack([tokens.mean(0) for tokens in candidates])
        maxima = torch.stack([tokens.amax(0) for tokens in candidates])
        peaks = F.layer_norm(maxima - means, means.shape[1:])
        return torch.cat([pooled, means, 0.5 * peaks], 1)

    def _embed(self, pairs: Sequence[Pair]) -> Tensor:
        rows = [(START, *pair.context, SEPARATOR, *pair.candidate, SEPARATOR) for pair in pairs]
        positions = [range(len(row)) for row in rows]
        segments = [[0] * (len(pair.context) + 2) + [1] * (len(pair.candidate) + 1) for pair in pairs]
        columns = to_device([list(chain(*column)) for column in (rows, positions, segments)], self.device)
        ids, position_ids, segment_ids = columns.unsqueeze(1)  # each (1, tokens)
        embedded = self.embeddings(input_ids=ids, token_type_ids=segment_ids, position_ids=position_ids)
        return self.widening(embedded[0])

    def _pass(
        self,
        asking: Tensor,
        asking_lengths: list[int],
        states: Tensor,
        lengths: list[int],
        adapted: bool = True,
    ) -> Tensor:
        """The new states of the tokens `asking`, each of which attends to the `states` of its own pair."""
        linears = self._linears()
        heads = self.config.num_attention_heads

        def project(name: str, inputs: Tensor) -> Tensor:
            outputs = linears[name](inputs)
            return outputs + self.adapters[name](inputs) if adapted else outputs

        def by_pair(tokens: Tensor, sizes: list[int]) -> tuple[Tensor, ...]:
            """Each (1, heads, tokens, head size)."""
            return tokens.unflatten(1, (heads, -1)).transpose(0, 1).unsqueeze(0).split(sizes, 2)

        queries = by_pair(project("query", asking), asking_lengths)
        keys = by_pair(project("key", states), lengths)
        values = by_pair(project("value", states), lengths)
        attended = map(F.scaled_dot_product_attention, queries, keys, values)
        joined = torch.cat([each[0].transpose(0, 1) for each in attended]).flatten(1)
        asking = self.layer.attention.LayerNorm(asking + project("dense", joined))
        widened = F.gelu(project("ffn", asking))
        return self.layer.full_layer_layer_norm(asking + project("ffn_output", widened))

    def _linears(self) -> dict[str, nn.Linear]:
        in_attention = {
            name: getattr(self.layer.attention, name) for name in ("query", "key", "value", "dense")
        }
        return {**in_attention, "ffn": self.layer.ffn, "ffn_output": self.layer.ffn_output}
