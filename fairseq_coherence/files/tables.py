"""Read CSV and TSV files as people and spreadsheets save them."""

import contextlib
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
from fairseq_coherence.files.text import MAX_RECORD, TOO_LONG, read_pieces, split_lines, with_plain_line_ends

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50  # titles and export details may stand above the header
_LINES_OF_HEADER = 20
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
    return next(csv.reader([with_plain_line_ends(line)], delimiter=separator, skipinitialspace=True))


def _has_cell(line: str, separator: str, start: str) -> bool:
    """Whether a cell starts with the pattern `start`, if no space is skipped."""
    lines = [with_plain_line_ends(line)]
    cells = next(csv.reader(lines, delimiter=separator)) if f"{separator} " in line else []
    return any(re.match(start, cell) for cell in cells)


def find_header(
    lines: list[str], is_header: HeaderTest, separators: str = SEPARATORS
) -> tuple[int, str] | None:
    """The index of the header's line and the separator, or None."""
    for index, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        whole = "".join(lines[index : index + _LINES_OF_HEADER]) if line.count('"') % 2 else line
        for separator in sorted(separators, key=whole.count)[::-1]:
            if is_header(list(map(column_key, _names(lines, index, separator)[0]))):
                return index, separator
    return None


def _names(lines: list[str], index: int, separator: str) -> tuple[list[str], int]:
    """The cells of the header that starts at `index`, and its number of lines: a quoted name may wrap."""
    if lines[index].count('"') % 2:
        with_ends = (f"{line}\n" for line in lines[index : index + _LINES_OF_HEADER])
        reader = csv.reader(with_ends, delimiter=separator, skipinitialspace=True, strict=True)
        with contextlib.suppress(csv.Error):
            return next(reader), reader.line_num
    return _cells(lines[index], separator), 1


def unknown_columns(name: str, keys: list[str], expected: str) -> UnreadableFile:
    found = ", ".join(repr(key[:30]) for key in keys[:20]) or "none"
    return UnreadableFile(name, "unknown columns", f"Found {found}. Expected {expected}")


def distinct_names(names: list[str]) -> dict[str, str]:
    """Each name under a distinct one. A name that comes again is numbered, as pandas does it: `note.1`."""
    distinct: dict[str, str] = {}
    times = Counter[str]()
    for typed in names:
        numbered = name = typed.strip()
        while numbered in distinct:
            times[name] += 1
            numbered = f"{name}.{times[name]}"
        distinct[numbered] = typed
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
        names, line_count = _names(top, index, self.separator)
        self.name = name
        self.columns = list(map(column_key, names))
        if not header:
            raise unknown_columns(name, self.columns, expected)
        self.header = distinct_names(names)
        self._is_padded = _has_cell(top[index], self.separator, " ")
        self._header_end = index + line_count
        below_header = itertools.islice(enumerate(lines, start=1), self._header_end, None)
        self._lines = itertools.tee(below_header)[0]  # a tee, so that it can be copied

    def rows(self, skipped: SkipLog | None = None) -> Iterator[Row]:
        """Rows that hold something. A broken one is added to `skipped`, or else raises UserError."""
        skipped = skipped or SkipLog(strict=True)
        for number, typed in self._lines:
            line = with_plain_line_ends(typed)
            cells, line_count, fault = self._parse(line)
            if fault:
                skipped.add(fault, f"{self.name}, line {number}", kept=fault == _QUOTE_AS_TEXT)
                if fault != _QUOTE_AS_TEXT:
                    continue
            below = [next(self._lines)[1] for _ in range(line_count - 1)]
            cells = self._with_carriage_returns(cells, "\n".join([typed, *below]).rstrip("\r"))
            cells += [""] * (len(self.columns) - len(cells))
            by_key = dict.fromkeys(self.columns, "")
            for key, cell in zip(self.columns, cells, strict=False):
                by_key[key] = by_key[key] or cell.strip()
            if self._holds_data(cells, line, number):
                yield Row(number, by_key, dict(zip(self.header, cells, strict=False)))

    def _with_carriage_returns(self, cells: list[str], row: str) -> list[str]:
        """`cells`, with those that `row` has inside quotes."""
        if "\r" in row:
            with contextlib.suppress(csv.Error):  # at one outside quotes, which stays a space
                typed = next(csv.reader([row], delimiter=self.separator, strict=True))
                if [with_plain_line_ends(f"{cell}.")[:-1] for cell in typed] == cells:
                    return typed
        return cells

    def _parse(self, line: str) -> tuple[list[str], int, str]:
        """The cells of the row that starts with `line`, its number of lines, and its fault, if any."""
        # The row is read from a copy of the lines, so that an open quote cannot swallow the rows below.
        below = (with_plain_line_ends(text) for _, text in itertools.tee(self._lines)[1])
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
        rows = (text.split("\t") for text in itertools.chain([line], below) if text.rstrip("\r"))
        is_tsv = self.separator == "\t" and len(self.columns) > 1
        return is_tsv and all(len(cells) == len(self.columns) and cells[0].strip() for cells in rows)

    def _holds_data(self, cells: list[str], line: str, number: int) -> bool:
        """Joined files repeat their header, and Markdown and databases put a rule under it."""
        may_be_rule = "|" in line or number == self._header_end + 1
        if not "".join(cells).strip("-:| \t\r\n" if may_be_rule else None):
            return line == '""'  # how a table of one column holds an empty cell
        is_header = all(column_key(cell) == key for key, cell in zip(self.columns, cells, strict=False))
        return not (is_header and any(self.columns)) and not _FENCE.fullmatch(line)


def read_table(path: FilePath, is_header: HeaderTest, expected: str, separator: str | None = None) -> Table:
    """The table in a file. The arguments are those of `Table`."""
    return Table(
        display_name(path), split_lines(read_pieces(path, workbook=True)), is_header, expected, separator
    )
