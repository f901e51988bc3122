"""Read CSV and TSV files as people and spreadsheets save them."""

import csv
import functools
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.sources import FilePath, UnreadableFile, display_name
from fairseq_coherence.files.text import MAX_RECORD, TOO_LONG, read_pieces, split_lines

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50  # titles and export details may stand above the header
_FENCE = re.compile(r"```\w*\s*")  # around a table that was copied from a chat
_QUOTE_AS_TEXT = "a quote is read as text, since the lines up to the next quote are whole rows"
HeaderTest = Callable[[list[str]], bool]
csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD))


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # stripped, by `column_key`
    typed: dict[str, str]  # as they stand, by the header's own names


def column_key(name: str) -> str:
    """The name in lower case with underscores, so that `Recipe Name ` and `recipe_name` are one column."""
    return _folded(name.strip()[:200])


@functools.lru_cache(maxsize=1 << 15)  # a spreadsheet has up to 16,384 columns
def _folded(name: str) -> str:
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\W_]+", "_", folded).strip("_")


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _has_cell(line: str, separator: str, start: str) -> bool:
    """Whether a cell starts with the pattern `start`, if no space is skipped."""
    cells = next(csv.reader([line], delimiter=separator)) if f"{separator} " in line else []
    return any(re.match(start, cell) for cell in cells)


def find_header(
    lines: list[str], is_header: HeaderTest, separators: str = SEPARATORS
) -> tuple[int, str] | None:
    """The index of the header's line and the separator, or None."""
    for index, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        for separator in sorted(separators, key=line.count)[::-1]:
            if is_header([column_key(cell) for cell in _cells(line, separator)]):
                return index, separator
    return None


def _distinct(names: list[str]) -> dict[str, str]:
    """Each name under a distinct one. A name that comes again is numbered, as pandas does it: `note.1`."""
    distinct: dict[str, str] = {}
    times = Counter[str]()
    for name in names:
        numbered = name
        while numbered in distinct:
            times[name] += 1
            numbered = f"{name}.{times[name]}"
        distinct[numbered] = name
    return distinct


class Table:
    """The rows below the first line whose keys pass `is_header`. `expected` describes it for the error."""

    def __init__(
        self,
        name: str,
        lines: Iterable[str],
        is_header: HeaderTest,
        expected: str,
        separator: str | None = None,
    ) -> None:
        lines, preview = itertools.tee(lines)
        top = [*itertools.islice(preview, HEADER_WITHIN_LINES), ""]
        separators = separator or SEPARATORS
        header = find_header(top, is_header, separators)
        first_row_of_several_cells = find_header(top, lambda keys: any(keys[1:]), separators)
        index, self.separator = header or first_row_of_several_cells or (0, ",")
        names = [cell.strip() for cell in _cells(top[index], self.separator)]
        self.name = name
        self.columns = list(map(column_key, names))
        if not header:
            found = ", ".join(repr(key[:30]) for key in self.columns[:20]) or "none"
            raise UnreadableFile(name, "unknown columns", f"Found {found}. Expected {expected}")
        self.header = _distinct(names)
        self._is_padded = _has_cell(top[index], self.separator, " ")
        below_header = itertools.islice(enumerate(lines, start=1), index + 1, None)
        self._lines = itertools.tee(below_header)[0]  # a tee, so that it can be copied

    def rows(self, skipped: SkipLog | None = None) -> Iterator[Row]:
        """Rows that hold something. A broken one is added to `skipped`, or else raises UserError."""
        skipped = skipped or SkipLog(strict=True)
        for number, line in self._lines:
            cells, line_count, fault = self._parse(line)
            if fault:
                skipped.add(fault, f"{self.name}, line {number}", kept=fault == _QUOTE_AS_TEXT)
                if fault != _QUOTE_AS_TEXT:
                    continue
            for _ in range(line_count - 1):
                next(self._lines)
            cells += [""] * (len(self.columns) - len(cells))
            by_key = dict.fromkeys(self.columns, "")
            for key, cell in zip(self.columns, cells, strict=False):
                by_key[key] = by_key[key] or cell.strip()
            if self._holds_data(cells) and not _FENCE.fullmatch(line):
                yield Row(number, by_key, dict(zip(self.header, cells, strict=False)))

    def _parse(self, line: str) -> tuple[list[str], int, str]:
        """The cells of the row that starts with `line`, its number of lines, and its fault, if any."""
        # The row is read from a copy of the lines, so that an open quote cannot swallow the rows below.
        below = (text for _, text in itertools.tee(self._lines)[1])
        with_ends = (f"{text}\n" for text in itertools.chain([line], below))
        # A cell's first space is part of it, as in a completion, unless the file pads its separators.
        is_padded = self._is_padded or _has_cell(line, self.separator, ' +"')
        reader = csv.reader(with_ends, delimiter=self.separator, skipinitialspace=is_padded, strict=True)
        fault = ""
        try:
            cells = next(reader)
        except csv.Error:  # harmless in a row such as: "Best" pie, flour
            unquoted = line.split("\t")
            if self.separator == "\t" and len(unquoted) == len(self.columns) and len(line) <= MAX_RECORD:
                return unquoted, 1, ""  # many programs write TSV with no quoting, so the quotes are text
            cells = _cells(line, self.separator)
            if reader.line_num > 1 or line.count('"') % 2:
                fault = "a quote that is not closed"
        if reader.line_num > 1 and not fault and self._are_whole_rows(line, reader.line_num):
            return line.split("\t"), 1, _QUOTE_AS_TEXT
        if max(len(line), sum(map(len, cells))) > MAX_RECORD:
            fault = TOO_LONG
        elif not fault and "".join(cells[len(self.columns) :]).strip():
            fault = "more cells than the header has columns"
        return cells, reader.line_num, fault

    def _are_whole_rows(self, line: str, count: int) -> bool:
        """Whether `count` lines of a TSV, from `line` on, each have a cell for every column."""
        below = (text for _, text in itertools.islice(itertools.tee(self._lines)[1], count - 1))
        rows = (text.split("\t") for text in itertools.chain([line], below) if text)
        is_tsv = self.separator == "\t" and len(self.columns) > 1
        return is_tsv and all(len(cells) == len(self.columns) and cells[0].strip() for cells in rows)

    def _holds_data(self, cells: list[str]) -> bool:
        """Joined files repeat their header, and Markdown puts a rule under it."""
        filled = (
            (key, cell) for key, cell in zip(self.columns, cells, strict=False) if cell.strip("-:| \t\n")
        )
        return any(not key or column_key(cell) != key for key, cell in filled)


def read_table(path: FilePath, is_header: HeaderTest, expected: str, separator: str | None = None) -> Table:
    """The table in a file. The arguments are those of `Table`."""
    return Table(
        display_name(path), split_lines(read_pieces(path, workbook=True)), is_header, expected, separator
    )
