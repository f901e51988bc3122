"""Go between a dictionary's symbols and whole words, so that rewards never see subwords."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

from fairseq_coherence.text.moses import escaped_spellings, unescape_words

WORD_START = "▁"  # sentencepiece
CONTINUED = "@@"  # subword-nmt and fastBPE
UNKNOWN = "<unk>"


class PlainText(NamedTuple):
    """A text as rewards see it.

    Attributes:
        words: whole words and punctuation marks
        word_of_token: for each id, the position of its word, or at least of a word in the same sentence
        prose: its sentences as written, if the model writes more than `words` shows, such as capitals
    """

    words: list[str]
    word_of_token: list[int]
    prose: list[str] | None = None

    @property
    def text(self) -> str:
        return " ".join(self.words if self.prose is None else self.prose)


class WordReader(Protocol):
    def read(self, ids: Sequence[int], unknown: str = UNKNOWN) -> PlainText:
        """`ids` holds no padding and no end symbol. The unknown symbol reads as `unknown`."""


class Vocabulary:
    """A dictionary's symbols. The kind of subwords, if any, is told from them."""

    def __init__(self, symbols: Sequence[str]) -> None:
        self.symbols = list(symbols)
        self.index = {symbol: number for number, symbol in enumerate(symbols)}
        self.unknown = self.index[UNKNOWN]
        # A stray mark in a corpus of words is no sign of subwords.
        enough = max(1, len(symbols) // 100)
        self.marks_starts = sum(symbol.startswith(WORD_START) for symbol in symbols) > enough
        self.marks_continuations = sum(symbol.endswith(CONTINUED) for symbol in symbols) > enough
        self.ids_of = lru_cache(maxsize=2**17)(self._ids_of)

    def read(self, ids: Sequence[int], unknown: str = UNKNOWN) -> PlainText:
        """Whole words, with subwords and Moses' escapes undone."""
        tokens, token_of_id = self.words(ids, unknown)
        if not any("&" in token or "@" in token for token in tokens):
            return PlainText(tokens, token_of_id)
        words, word_of_token = unescape_words(tokens)
        return PlainText(words, [word_of_token[position] for position in token_of_id])

    def words(self, ids: Sequence[int], unknown: str = UNKNOWN) -> tuple[list[str], list[int]]:
        """The words, and for each of `ids` the position of the word that it is part of."""
        pieces = [unknown if number == self.unknown else self.symbols[number] for number in ids]
        if not (self.marks_starts or self.marks_continuations):
            return pieces, list(range(len(pieces)))
        words: list[str] = []
        positions, inside = [], False
        for piece in pieces:
            if self.marks_starts:
                text, inside = (
                    piece.removeprefix(WORD_START),
                    bool(words) and not piece.startswith(WORD_START),
                )
            else:
                text = piece.removesuffix(CONTINUED)
            if inside or words[-1:] == [""]:
                words[-1] += text
            else:
                words.append(text)
            positions.append(len(words) - 1)
            inside = piece.endswith(CONTINUED)
        if words[-1:] == [""]:  # a last word that was opened and never written
            words.pop()
            positions = [max(0, min(position, len(words) - 1)) for position in positions]
        return words, positions

    def _ids_of(self, word: str) -> tuple[int, ...]:
        """A word's symbols, longest match first. A lower-cased vocabulary still knows a capitalised word."""
        for spelling in (word, word.lower()):
            for tokens in ([spelling], *escaped_spellings(spelling)):
                segments = [self._segment(token) for token in tokens]
                if segments and all(segments):
                    return sum(segments, ())
        return (self.unknown,)

    def _segment(self, text: str) -> tuple[int, ...]:
        if not (self.marks_starts or self.marks_continuations):
            return (max(self.index[text], self.unknown),) if text in self.index else ()
        text = WORD_START + text if self.marks_starts else text
        ids: list[int] = []
        mark = CONTINUED if self.marks_continuations else ""
        while text:
            for size in range(min(len(text), 32), 0, -1):
                piece = text[:size] + (mark if size < len(text) else "")
                if self.index.get(piece, -1) > self.unknown:
                    ids.append(self.index[piece])
                    text = text[size:]
                    break
            else:
                return ()
        return tuple(ids)
