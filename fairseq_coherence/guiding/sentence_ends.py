"""Where a sentence ends, in a text that is being written token by token."""

from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from typing import Protocol

from fairseq_coherence.pretrained.prose import CLOSERS, FINAL_MARKS
from fairseq_coherence.text.prose import split_at
from fairseq_coherence.text.sentences import DELIMITERS, has_words

_PART_OF_A_CHARACTER = "\N{REPLACEMENT CHARACTER}"
_ANY_OPENING = "Xyz"  # it might open a sentence, or be a name after "Mr."


class SentenceEnds(Protocol):
    """Without `looks_ahead`, a sentence is over at every token that may end one."""

    looks_ahead: bool

    def may_end(self, token: int, /) -> bool: ...

    def is_word(self, token: int, /) -> bool:
        """Whether it is a word or a number, or part of one."""

    def is_over(self, tokens: list[int], following: int | None) -> bool:
        """Whether `tokens` are a whole sentence if `following` comes next. None is the end of the text."""

    def sentence(self, tokens: list[int], /) -> str:
        """What a teacher reads of them."""


class DelimiterEnds:
    """For a corpus's own words, where a delimiter is a token of its own only at the end of a sentence."""

    looks_ahead = False

    def __init__(self, delimiters: Collection[int], decode: Callable[[list[int]], str]) -> None:
        self.delimiters = delimiters
        self.decode = decode

    def may_end(self, token: int) -> bool:
        return token in self.delimiters

    def is_word(self, token: int) -> bool:
        return token not in self.delimiters

    def is_over(self, tokens: list[int], following: int | None) -> bool:
        return tokens[-1] in self.delimiters

    def sentence(self, tokens: list[int]) -> str:
        return self.decode(tokens)


class ProseEnds:
    """For raw prose. The sentence splitter sees the next token too, so "Mr." and "3." of "3.5" end nothing.

    Args:
        decode: from tokens to text, with its line breaks
        language, delimiters: of the sentence splitter
    """

    looks_ahead = True

    def __init__(
        self,
        decode: Callable[[list[int]], str],
        language: str = "en",
        delimiters: Sequence[str] = DELIMITERS,
    ) -> None:
        self.decode = decode
        self.split = partial(split_at, delimiters=delimiters, language=language)
        self.marks = (*FINAL_MARKS, *delimiters)
        self._text_of = cache(lambda token: decode([token]))

    def may_end(self, token: int) -> bool:
        text = self._text_of(token)
        return self._looks_final(text) or text.endswith((*CLOSERS, _PART_OF_A_CHARACTER))

    def is_word(self, token: int) -> bool:
        text = self._text_of(token)
        return has_words(text) or _PART_OF_A_CHARACTER in text

    def is_over(self, tokens: list[int], following: int | None) -> bool:
        text = self.decode(tokens)
        sentences = self.split(text) if self._looks_final(text) else []
        if not sentences:
            return False
        if following is None:
            return True
        ahead = self.decode([*tokens, following])[len(text) :]
        # A closing quote or a further mark belongs to this sentence. GPT-2 spells ” in two tokens.
        may_be_quote = ahead.startswith(_PART_OF_A_CHARACTER) and text[-1].isascii()
        if not text[-1].isspace() and (may_be_quote or ahead.startswith((*CLOSERS, *FINAL_MARKS))):
            return False
        if not has_words(ahead):
            ahead += _ANY_OPENING if ahead else f" {_ANY_OPENING}"
        return len(self.split(text + ahead)) > len(sentences)

    def sentence(self, tokens: list[int]) -> str:
        """On one line, without code and a model's reasoning."""
        return " ".join(self.split(self.decode(tokens)))

    def _looks_final(self, text: str) -> bool:
        return text.rstrip(" ").endswith("\n") or text.rstrip(CLOSERS + " ").endswith(self.marks)
