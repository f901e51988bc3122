"""What both tree policies give self-critical training (`policy.protocol.Policy`)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor

from fairseq_coherence.tree.networks.base import TreeNetwork

Network = TypeVar("Network", bound=TreeNetwork)


@dataclass
class PolicyOnBatch(Generic[Network]):
    """A subclass adds `roll_out` and `log_probs`."""

    network: Network
    source: Tensor
    likelihood_loss: Callable[[], tuple[Tensor, int]]
    end_threshold: float = 0.5
    use_all_words: bool = False
