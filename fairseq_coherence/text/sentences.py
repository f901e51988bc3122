"""Split a corpus's tokens at their delimiters. Raw text is split in `splitting.py`."""

from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

DELIMITERS = (".", "!", "?")

Token = TypeVar("Token")


def has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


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


def parse_delimiters(
    given: str | Sequence[str], is_token: Callable[[str], bool] = lambda token: False
) -> list[str]:
    """The value of a `--delimiters` flag: tokens with spaces between, which marks such as ".!?" may omit.

    Args:
        is_token: whether a run of marks, such as "...", is one token of the corpus, and so stays whole
    """
    delimiters: list[str] = []
    for token in (given if isinstance(given, str) else " ".join(given)).split():
        delimiters += [token] if any(map(str.isalnum, token)) or is_token(token) else token
    return list(dict.fromkeys(delimiters))
