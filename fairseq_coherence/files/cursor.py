"""Move through a stream of text by searching, for formats whose records are not lines."""

import re
from collections.abc import Iterable

# No pattern given to `seek` may match more characters than this.
LONGEST_MATCH = 2048


class Cursor:
    def __init__(self, pieces: Iterable[str], line: int = 1) -> None:
        self.line = line
        self.offset = 0
        self._pieces = iter(pieces)
        self._text = ""
        self._at = 0

    def peek(self, length: int) -> str:
        """The next `length` characters, or as many as are left."""
        while len(self._text) - self._at < length and self._fill():
            pass
        return self._text[self._at : self._at + length]

    def advance(self, length: int) -> None:
        """Pass over characters that were peeked at."""
        self.line += self._text.count("\n", self._at, self._at + length)
        self._at += length
        self.offset += length

    def seek(self, pattern: re.Pattern[str], keep: int = 0) -> tuple[str, str]:
        """Go to the next match. Gives the first `keep` characters passed, and the match ("" at the end)."""
        passed, more = "", True
        while True:
            match = pattern.search(self._text, self._at)
            safe = max(len(self._text) - LONGEST_MATCH, self._at) if more else len(self._text)
            stop = match.start() if match else safe
            passed += self._text[self._at : min(stop, self._at + keep - len(passed))]
            self.advance(stop - self._at)
            if match or not more:
                return passed, match[0] if match else ""
            more = self._fill()

    def _fill(self) -> bool:
        piece = next(self._pieces, None)
        if piece is not None:
            self._text, self._at = self._text[self._at :] + piece, 0
        return piece is not None
