"""Go between a dictionary's symbols and whole words, so that rewards never see subwords."""

from collections.abc import Sequence
from functools import lru_cache

WORD_START = "▁"  # sentencepiece
CONTINUED = "@@"  # subword-nmt and fastBPE
UNKNOWN = "<unk>"


class Vocabulary:
    """The kind of subwords, if any, is told from the symbols."""

    def __init__(self, symbols: Sequence[str]) -> None:
        self.symbols = list(symbols)
        self.index = {symbol: number for number, symbol in enumerate(symbols)}
        self.unknown = self.index[UNKNOWN]
        # A stray mark in a corpus of words is no sign of subwords.
        enough = max(1, len(symbols) // 100)
        self.marks_starts = sum(symbol.startswith(WORD_START) for symbol in symbols) > enough
        self.marks_continuations = sum(symbol.endswith(CONTINUED) for symbol in symbols) > enough
        self.ids_of = lru_cache(maxsize=2**17)(self._ids_of)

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
            if ids := self._segment(WORD_START + spelling if self.marks_starts else spelling):
                return ids
        return (self.unknown,)

    def _segment(self, text: str) -> tuple[int, ...]:
        if not (self.marks_starts or self.marks_continuations):
            return (max(self.index[text], self.unknown),) if text in self.index else ()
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
