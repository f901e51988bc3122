"""Split texts into sentences: tokenised ones at their delimiters, and raw prose with a library."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import sentencex

DELIMITERS = (".", "!", "?")

Token = TypeVar("Token")

_AFTER_DELIMITER_TOKEN = re.compile(r"(?<=\s[.!?])(?=\s)")
# The library takes these words for abbreviations, such as "me." for Maine.
_MISSED_END = re.compile(
    _AFTER_DELIMITER_TOKEN.pattern
    + r"|(?:(?<= (?:me|no|ok|OK)\.)|(?<= (?:art|etc|fed|ill|may|May)\.)|(?<= miss\.))(?=\s+[A-Z])"
)
_UNIT = re.compile(r"\d\s?[A-Za-z]{1,4}\.\s+$")
_LIST_NUMBER = re.compile(r"\s*\d{1,2}\.\s*")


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


def split_prose(text: str) -> list[str]:
    """The sentences of raw text, as typed. The full stops of "e.g." and "3.5" end none.

    Lower-cased, tokenised text, such as a generator writes, is split exactly as `split_sentences` would.
    """
    is_cased = text != text.lower()
    if not is_cased and _AFTER_DELIMITER_TOKEN.search(text + " "):
        return [piece.strip() for piece in _AFTER_DELIMITER_TOKEN.split(text) if piece.strip()]
    sentences: list[str] = []
    # A lone surrogate, which JSON can hold, cannot be passed to the library.
    segments = sentencex.segment("en", text.encode("utf-8", "replace").decode())
    for piece in (piece for segment in segments for piece in _MISSED_END.split(segment)):
        if sentences and _continues(sentences[-1], piece, is_cased):
            sentences[-1] += piece
        else:
            sentences.append(piece)
    return [sentence.strip() for sentence in sentences if sentence.strip()]


def _continues(sentence: str, piece: str, is_cased: bool) -> bool:
    """Whether `piece` is stray punctuation, or follows a step's number or a unit, as in "3 ft. tall"."""
    follows_unit = is_cased and piece[:1].islower() and _UNIT.search(sentence[-20:])
    return bool(follows_unit or _LIST_NUMBER.fullmatch(sentence) or not any(map(str.isalnum, piece)))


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
