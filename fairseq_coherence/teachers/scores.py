"""What every teacher says of a text."""

from dataclasses import dataclass

from fairseq_coherence.errors import UserError

LOWEST = -8.0  # of a next-step teacher's step, so that a single odd sentence cannot outweigh the rest


class PastLimit(UserError):
    """A text is too long for a teacher. As a completion in training, it gets the lowest score."""


@dataclass
class TextScore:
    reward: float
    sentences: list[tuple[str, float]]
    end: float | None = None  # a next-step teacher's log-probability that the text ends where it does
