"""ALBERT with adapters: does this sentence follow these, and if not, what is wrong with it?"""

import copy
import enum
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_coherence.devices import to_device, without_gradients
from fairseq_coherence.teachers.ready.base_models import open_model
from fairseq_coherence.teachers.ready.batching import in_batches, padded
from fairseq_coherence.teachers.ready.layers import Adapter
from fairseq_coherence.teachers.ready.reading import Pair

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


class PairNetwork(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        albert = open_model(folder, "AlbertModel", hidden_act="gelu")
        self.config = albert.config
        self.embeddings = albert.embeddings
        self.widening = albert.encoder.embedding_hidden_mapping_in
        self.layer = albert.encoder.albert_layer_groups[0].albert_layers[0]
        self.adapted_layer = copy.deepcopy(self.layer)
        self.pooler = albert.pooler
        attention = self.adapted_layer.attention
        linears = {name: getattr(attention, name) for name in ("query", "key", "value", "dense")}
        linears |= {name: getattr(self.adapted_layer, name) for name in ("ffn", "ffn_output")}
        self.adapters = nn.ModuleDict({name: Adapter(linear) for name, linear in linears.items()})
        self.head = nn.Linear(3 * self.config.hidden_size, len(Verdict) + 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def train(self, mode: bool = True) -> "PairNetwork":
        """The base model never drops out."""
        super().train(False)
        self.training = mode
        return self

    def forward(self, pairs: Sequence[Pair]) -> Judgement:
        logits = self.logits(pairs)
        return Judgement(logits[:, :-1], logits[:, -1])

    def logits(self, pairs: Sequence[Pair]) -> Tensor:
        """(pairs, verdicts + 1), with the end's last."""
        return self.head(HEAD_SCALE * self.features(pairs)).float()

    def features(self, pairs: Sequence[Pair]) -> Tensor:
        """(pairs, 3 * hidden): ALBERT's pooled vector, and the mean and maximum over the candidate."""
        lengths = [len(pair.context) + len(pair.candidate) + 3 for pair in pairs]
        return in_batches(self._read, pairs, lengths, self.device)

    def _read(self, pairs: list[Pair]) -> Tensor:
        rows = [(START, *pair.context, SEPARATOR, *pair.candidate, SEPARATOR) for pair in pairs]
        ids, is_token = padded(rows, self.device)  # (pairs, tokens)
        positions = torch.arange(ids.size(1), device=self.device).unsqueeze(0)
        starts = to_device([len(pair.context) + 2 for pair in pairs], self.device)
        is_candidate = is_token & (positions >= starts.unsqueeze(1))
        mask = is_token[:, None, None]

        passes = self.config.num_hidden_layers
        frozen_passes = max(0, passes - ADAPTED_PASSES)
        with without_gradients():
            embedded = self.embeddings(ids, token_type_ids=is_candidate.long(), position_ids=positions)
            states = self.widening(embedded)  # (pairs, tokens, hidden)
            for _ in range(frozen_passes):
                states = self.layer(states, mask)
        for _ in range(frozen_passes, passes - 1):
            states = self.adapted_layer(states, mask)

        # Of the last pass, only each pair's first token is needed.
        attended, _ = self.adapted_layer.attention(states, mask)
        first = attended[:, 0]
        first = self.adapted_layer.full_layer_layer_norm(first + self.adapted_layer.ff_chunk(first))
        pooled = torch.tanh(self.pooler(first))

        is_pooled = is_candidate.unsqueeze(2)
        means = (states * is_pooled).sum(1) / is_pooled.sum(1)
        maxima = states.masked_fill(~is_pooled, -torch.inf).amax(1)
        peaks = F.layer_norm(maxima - means, means.shape[1:])
        return torch.cat([pooled, means, 0.5 * peaks], 1)
