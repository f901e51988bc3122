"""Write rows as CSV, TSV, JSON, JSON Lines or Parquet, by the file's name: whole or not at all."""

import base64
import contextlib
import csv
import importlib.util
import json
import logging
import math
import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, TextIO

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.atomic import atomic_file
from fairseq_coherence.files.layout import NO_LAYOUT, Layout
from fairseq_coherence.files.sources import FilePath

if TYPE_CHECKING:
    import pyarrow

logger = logging.getLogger(__name__)

Row = Mapping[str, object]

SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".parquet")
_ROWS_AT_ONCE = 1000  # of Parquet
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][+-]?\d+)?%?")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")


def as_text_cell(cell: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def from_text_cell(cell: str) -> str:
    """Undo `as_text_cell`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


class Rows:
    """The user's rows with new columns. They wait on disk, since a later row may bring another column."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._count = 0
        self._own_columns: dict[str, None] = {}
        self._new_columns: dict[str, None] = {}
        self.layout = NO_LAYOUT  # if all rows have the same

    def add(self, row: Row, new_columns: Row, layout: Layout = NO_LAYOUT) -> None:
        if self._count == 0:
            self.layout = layout
        elif layout is not self.layout and layout != self.layout:
            self.layout = NO_LAYOUT
        self._own_columns.update(dict.fromkeys(row))
        self._new_columns.update(dict.fromkeys(new_columns))
        pickle.dump((row, new_columns), self._spool)
        self._count += 1

    @property
    def renamed(self) -> dict[str, str]:
        """The user's own `coherence` may be people's ratings, so it is never written over."""
        renamed = {name: f"input_{name}" for name in self._new_columns if name in self._own_columns}
        for name in renamed:
            while renamed[name] in self._own_columns:
                renamed[name] = f"input_{renamed[name]}"
        return renamed

    @property
    def columns(self) -> dict[str, str | None]:
        """Each column's name, and the name that it had in the input."""
        renamed = self.renamed
        return {renamed.get(name, name): name for name in self._own_columns} | self._new_columns

    def __iter__(self) -> Iterator[Row]:
        renamed = self.renamed
        self._spool.seek(0)
        for _ in range(self._count):
            row, new_columns = pickle.load(self._spool)
            yield {renamed.get(name, name): value for name, value in row.items()} | new_columns


@contextlib.contextmanager
def table_writer(path: FilePath, typical: Row | None = None) -> Iterator[Rows]:
    """Rows to add to. The file appears when the block succeeds.

    Args:
        typical: values of the new columns, from which Parquet takes their types even if they stay empty
    """
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise UserError(f"cannot tell the format of {path}: end its name with one of {', '.join(SUFFIXES)}")
    if suffix == ".parquet" and not importlib.util.find_spec("pyarrow"):
        raise UserError(f"writing {path} needs pyarrow: pip install pyarrow")
    with atomic_file(path) as file, tempfile.TemporaryFile(dir=Path(file.name).parent) as spool:
        rows = Rows(spool)
        yield rows
        for name, new_name in rows.renamed.items():
            logger.warning(f"the input has a column {name!r}: in {path} it is {new_name!r}")
        if suffix == ".parquet":
            _write_parquet(file, rows, typical or {})
        elif suffix == ".tsv":
            _write_table(file, rows, "\t")
        elif suffix == ".csv":
            _write_table(file, rows, rows.layout.separator.replace("\t", ","))
        elif suffix == ".jsonl":
            file.writelines(as_json(row) + "\n" for row in rows)
        else:
            file.writelines(json_list(map(as_json, rows), separator=",\n"))


def json_list(items: Iterable[str], separator: str = ", ") -> Iterator[str]:
    """The pieces of a JSON list, from its items in JSON. Nothing comes before the first item does."""
    opener = "["
    for item in items:
        yield opener + item
        opener = separator
    yield "[]\n" if opener == "[" else "]\n"


def as_json(value: object, ensure_ascii: bool = False) -> str:
    """Standard JSON: NaN becomes null, bytes base64, and dates and decimals strings."""
    standard = json.loads(json.dumps(value, default=_as_string), parse_constant=lambda _: None)
    return _encodable(json.dumps(standard, ensure_ascii=ensure_ascii))


def _encodable(text: str) -> str:
    """JSON can hold half of a surrogate pair, which UTF-8 cannot."""
    return text.encode("utf-8", "backslashreplace").decode()


def _as_string(value: object) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return as_json(value) if isinstance(value, bool | list | tuple | dict) else _encodable(str(value))


def _write_table(file: TextIO, rows: Rows, separator: str) -> None:
    cells = (value for row in rows for value in row.values() if isinstance(value, str))
    has_decimal_commas = separator == ";" and any(map(_DECIMAL_COMMA.fullmatch, cells))

    def cell(value: object) -> object:
        if isinstance(value, float) and math.isnan(value):
            return ""
        if type(value) is float and has_decimal_commas:
            return str(value).replace(".", ",")
        if type(value) in (int, float):
            return value
        return "" if value is None else as_text_cell(_as_string(value))

    columns = rows.columns
    file.write("\ufeff" * rows.layout.needs_bom)
    # Quoted, or a spreadsheet that splits at semicolons could start a formula in the middle of a text.
    writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    header = rows.layout.header
    writer.writerow(cell(header.get(name, name) if name == own else name) for name, own in columns.items())
    writer.writerows([cell(row.get(name)) for name in columns] for row in rows)


def _write_parquet(file: TextIO, rows: Rows, typical: Row) -> None:
    import pyarrow.parquet

    def groups() -> Iterator[list[Row]]:
        stream = iter(rows)
        return iter(lambda: list(islice(stream, _ROWS_AT_ONCE)), [])

    columns, given = rows.columns, rows.layout.schema
    fields = {name: given.field(own).with_name(name) for name, own in columns.items() if given and own}
    types = {name: pyarrow.array([typical.get(name)]).type for name in columns if name not in fields}
    for group in groups():
        types = {name: _widened(so_far, [row.get(name) for row in group]) for name, so_far in types.items()}
    mixed = {name for name, found in types.items() if found is None or "struct<>" in str(found)}
    for name, found in types.items():
        fields[name] = pyarrow.field(_encodable(name), pyarrow.string() if name in mixed else found)
    # What pandas and `datasets` keep there describes the columns by their names.
    metadata = given.metadata if given and not rows.renamed else None
    schema = pyarrow.schema([fields[name] for name in columns], metadata)

    def array(name: str, group: list[Row]) -> "pyarrow.Array":
        values = [row.get(name) for row in group]
        if name in mixed:
            values = [None if value is None else _as_string(value) for value in values]
        if fields[name].type == "time64[ns]":  # read as text, which pyarrow parses only after a date
            dated = pyarrow.array([value and f"1970-01-01 {value}" for value in values], "string")
            return dated.cast("timestamp[ns]").cast(fields[name].type)
        # Put first, they keep their order, and those that no row has are not lost.
        categories = rows.layout.categories.get(columns[name] or "", [])
        return pyarrow.array([*categories, *values], fields[name].type)[len(categories) :]

    with pyarrow.parquet.ParquetWriter(file.buffer, schema) as writer:
        for group in groups():
            writer.write_table(pyarrow.table([array(name, group) for name in columns], schema=schema))


def _widened(so_far: "pyarrow.DataType | None", values: list[object]) -> "pyarrow.DataType | None":
    """The type that also holds `values`, or None if there is none."""
    import pyarrow

    if so_far is None:
        return None
    try:
        schemas = [pyarrow.schema({"column": each}) for each in (so_far, pyarrow.array(values).type)]
        return pyarrow.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pyarrow.ArrowException, OverflowError, UnicodeError):
        return None
