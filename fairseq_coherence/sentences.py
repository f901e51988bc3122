"""The one sentence splitter, for the teachers, the rewards, the metrics and the report."""

from collections.abc import Collection, Sequence
from typing import TypeVar

DELIMITERS = (".", "!", "?")

Token = TypeVar("Token")


def split_sentences(words: Sequence[Token], delimiters: Collection[object] = DELIMITERS) -> list[list[Token]]:
    """A sentence ends at a delimiter that is a token of its own. What follows the last one is one too."""
    sentences, start = [], 0
    for position, word in enumerate(words, start=1):
        if word in delimiters:
            sentences.append(list(words[start:position]))
            start = position
    if start < len(words):
        sentences.append(list(words[start:]))
    return sentences
