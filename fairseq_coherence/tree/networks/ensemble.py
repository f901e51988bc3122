"""Several tree policies as one, which averages their probabilities of each action, as fairseq does."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_coherence.errors import UserError, flag
from fairseq_coherence.tree.networks.base import EncodedSource, SlotRange, SlotReader, TreeNetwork


def ensemble_of(networks: Sequence[TreeNetwork]) -> TreeNetwork:
    """One network to decode or score with. The members may differ in architecture and size."""
    for name in ("end_head", "level_parallel"):
        if len({getattr(network.options, name) for network in networks}) > 1:
            raise UserError(f"the models of an ensemble must agree on {flag(name)}")
    if len({network.options.vocabulary for network in networks}) > 1:
        raise UserError("the models of an ensemble must have been trained with the same dictionary")
    return networks[0] if len(networks) == 1 else TreeEnsemble(networks)


@dataclass
class _EncodedByEach(EncodedSource):
    members: Sequence[EncodedSource] = ()

    def select(self, rows: Tensor) -> "_EncodedByEach":
        return _EncodedByEach(len(rows), (), [member.select(rows) for member in self.members])


class TreeEnsemble(TreeNetwork):
    """A slot's features are those of all members, side by side."""

    def __init__(self, networks: Sequence[TreeNetwork]) -> None:
        nn.Module.__init__(self)  # it has no weights of its own
        self.members = list(networks)
        self.add_module("member_modules", nn.ModuleList(networks))
        first = networks[0]
        self.options, self.embedding, self.end_head = first.options, first.embedding, first.end_head

    def encode(self, source: Tensor) -> EncodedSource:
        return _EncodedByEach(len(source), (), [member.encode(source) for member in self.members])

    def forward(self, encoded: Any, slots: Tensor) -> Tensor:
        pairs = zip(self.members, encoded.members, strict=True)
        return torch.cat([member(own, slots) for member, own in pairs], -1)

    def reader(self, encoded: Any) -> SlotReader:
        pairs = zip(self.members, encoded.members, strict=True)
        return _EnsembleReader([member.reader(own) for member, own in pairs])

    def end_logits(self, features: Tensor, temperature: float = 1.0, threshold: float = 0.5) -> Tensor:
        logits = self._end_logits_of_each(features, temperature)
        closing, going_on = F.logsigmoid(torch.stack([logits, -logits])).logsumexp(1)
        return closing - going_on - math.log(threshold / (1 - threshold)) / temperature

    def output_log_probs(self, features: Tensor, temperature: float = 1.0) -> Tensor:
        log_probs = torch.stack(
            [net.output_log_probs(own, temperature) for net, own in self._split(features)]
        )
        if self.end_head is None:
            return log_probs.logsumexp(0) - math.log(len(self.members))
        # A member has as much say in the word as it has belief that there is one.
        shares = F.logsigmoid(-self._end_logits_of_each(features, temperature)).log_softmax(0)
        return (log_probs + shares[..., None]).logsumexp(0)

    def word_scorer(self, words: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        words = self.embedding.known(words)
        return lambda features, rows: self.output_log_probs(features).gather(1, words[rows])

    def _end_logits_of_each(self, features: Tensor, temperature: float) -> Tensor:
        """(members, slots)."""
        return torch.stack([member.end_logits(own, temperature) for member, own in self._split(features)])

    def _split(self, features: Tensor) -> list[tuple[TreeNetwork, Tensor]]:
        widths = [member.embedding.embedding_dim for member in self.members]
        return list(zip(self.members, features.split(widths, -1), strict=True))


class _EnsembleReader:
    """A state is a tuple of the members' states."""

    def __init__(self, readers: Sequence[SlotReader]) -> None:
        self.readers = readers
        self.reads_many = all(reader.reads_many for reader in readers)

    def read(self, requests: Sequence[SlotRange]) -> tuple[Tensor, Sequence[Any]]:
        features, states = [], []
        for number, reader in enumerate(self.readers):
            own = [request._replace(state=request.state and request.state[number]) for request in requests]
            own_features, own_states = reader.read(own)
            features.append(own_features)
            states.append(own_states)
        return torch.cat(features, 1), list(zip(*states, strict=True))
