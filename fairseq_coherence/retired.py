"""Plumbing that the first release had and nothing here uses. It stays for programs that import it."""

import re
from collections.abc import Iterable


def guess_code_page(sample: bytes) -> str:
    """The code page of text that is not UTF-8, as every reader takes it."""
    return "cp1252"


class MixedDecoder:
    """Decodes each line as UTF-8, or else in the declared code page."""

    def __init__(self, declared: str | None = None) -> None:
        self.declared = self.code_page = declared

    def decode(self, data: bytes) -> str:
        return "".join(map(self._decode_line, data.splitlines(keepends=True)))

    def _decode_line(self, line: bytes) -> str:
        try:
            return line.decode("utf-8")
        except UnicodeDecodeError:
            self.code_page = self.declared or guess_code_page(line)
            return line.decode(self.code_page, "replace")


class Cursor:
    """Moves through a text by searching."""

    def __init__(self, pieces: Iterable[str], line: int = 1) -> None:
        self.line, self.offset, self._text = line, 0, "".join(pieces)

    def peek(self, length: int) -> str:
        return self._text[self.offset : self.offset + length]

    def advance(self, length: int) -> None:
        self.line += self.peek(length).count("\n")
        self.offset += length

    def seek(self, pattern: re.Pattern[str], keep: int = 0) -> tuple[str, str]:
        """Go to the next match. Gives the first `keep` characters passed, and the match ("" at the end)."""
        match = pattern.search(self._text, self.offset)
        distance = (match.start() if match else len(self._text)) - self.offset
        passed = self.peek(min(keep, distance))
        self.advance(distance)
        return passed, match[0] if match else ""
