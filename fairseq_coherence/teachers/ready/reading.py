"""Turn a candidate and the sentences before it into the pairs that the encoder reads."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tokenizers import Tokenizer

from fairseq_coherence.teachers.ready.batching import in_pieces

CONTEXT_TOKENS = 48  # whole sentences are added to the context while they fit
PIECE_TOKENS = 80  # a longer sentence is read in pieces

_SPACE_OF_A_TOKENISER = re.compile(r" (?=(?:n't|'s|'re|'ve|'ll|'d|'m)\b|[.,!?;:%)])|(?<=[($]) ")
_QUOTES = {"`` ": '"', " ''": '"', "“": '"', "”": '"', "‘": "'", "’": "'", "`": "'"}


class Pair(NamedTuple):
    context: tuple[int, ...]
    candidate: tuple[int, ...]


def as_written(sentence: str) -> str:
    """The sentence with plain quote marks, and without the spaces that a tokeniser put in."""
    sentence = " ".join(sentence.encode("utf-8", "replace").decode().split())  # JSON can hold lone surrogates
    for mark, plain in _QUOTES.items():
        sentence = sentence.replace(mark, plain)
    return _SPACE_OF_A_TOKENISER.sub("", sentence)


def tokens_of(tokenizer: Tokenizer, sentence: str) -> tuple[int, ...]:
    """At least one. A typed "[SEP]" stays text."""
    tokenizer.encode_special_tokens = True  # pickling forgets it
    ids = tokenizer.encode(as_written(sentence), add_special_tokens=False).ids
    return tuple(ids or tokenizer.encode(".", add_special_tokens=False).ids)


def marks_of(tokenizer: Tokenizer) -> tuple[int, int]:
    """The tokens that start an input, and end each of its parts."""
    start, separator = (tokenizer.token_to_id(mark) for mark in ("[CLS]", "[SEP]"))
    assert start is not None and separator is not None
    return start, separator


class PairReader:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer

    def tokens(self, sentence: str) -> tuple[int, ...]:
        return tokens_of(self.tokenizer, sentence)

    def context(self, prefix: Sequence[str]) -> tuple[int, ...]:
        """The last sentence, or its end if it is long, and as many before it as fit."""
        context: tuple[int, ...] = ()
        for sentence in reversed(prefix):
            tokens = self.tokens(sentence)
            if context and len(tokens) + len(context) > CONTEXT_TOKENS:
                break
            context = tokens + context
        return context[-PIECE_TOKENS:]

    def pairs(self, prefix: Sequence[str], candidate: str) -> list[Pair]:
        """One pair, or several of equal size for a long candidate, each of which follows the one before."""
        pieces = in_pieces(self.tokens(candidate), PIECE_TOKENS)
        return list(map(Pair, [self.context(prefix), *pieces], pieces))
