"""What every teacher is. `next_step.py` adds what those that need no reference can do."""

import hashlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from fairseq_coherence import __version__
from fairseq_coherence.teachers.scores import TextScore

Self = TypeVar("Self", bound="Teacher")

# Threads take turns, since a teacher remembers what it has read and torch's default dtype is global.
_TURN = threading.RLock()


@contextmanager
def in_float32() -> Iterator[None]:
    """Whatever the caller has made the default."""
    with _TURN:
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(default)


class Teacher(ABC):
    """Deliberately no torch module, so that it never joins a criterion's parameters or its checkpoint.

    Attributes:
        order: the --order that it was trained with
        name: "english", or its checkpoint's file name
        is_placed: whether the user chose its device. If not, a reward or a guide follows its model.
    """

    order: str
    network: nn.Module
    name = "unnamed"
    is_placed = False

    @abstractmethod
    def score_sentences(self, texts: Sequence[Any], others: Any, /) -> list[TextScore]:
        """Each text's score, and its sentences'. `others` are the sources, or the references."""

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def to(self: Self, device: torch.device | str) -> Self:
        """Move the teacher for good, and return it."""
        self.network.to(device)
        self.is_placed = True
        return self

    def follow(self, device: torch.device) -> None:
        """Move to the device of the model that it serves, unless the user placed it."""
        if not self.is_placed and device != self.device:
            self.network.to(device)

    @cached_property
    def signature(self) -> str:
        """What to cite beside a score: the name, a digest of the weights, and the version."""
        digest = hashlib.sha256()
        for name, tensor in sorted(self._weights().items()):
            digest.update(name.encode())
            digest.update(tensor.detach().cpu().float().numpy().tobytes())
        return f"teacher:{self.name}|weights:{digest.hexdigest()[:12]}|version:{__version__}"

    def _weights(self) -> dict[str, Tensor]:
        """All that was trained or fitted."""
        return self.network.state_dict()

    @contextmanager
    def _inference(self) -> Iterator[None]:
        kind = self.device.type if torch.amp.is_autocast_available(self.device.type) else "cpu"
        with in_float32(), torch.no_grad(), torch.autocast(kind, enabled=False):
            yield
