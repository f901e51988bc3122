"""What every teacher says of a text."""

from dataclasses import dataclass

LOWEST = -8.0  # of a next-step teacher's step, so that a single odd sentence cannot outweigh the rest


@dataclass
class TextScore:
    reward: float
    sentences: list[tuple[str, float]]
    end: float | None = None  # a next-step teacher's log-probability that the text ends where it does
