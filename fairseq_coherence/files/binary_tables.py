"""Read the tables that are not text: Parquet with pyarrow, and workbooks with calamine."""

import csv
import datetime
import io
import json
import logging
from collections import Counter
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, NamedTuple

from fairseq_coherence.files.sources import UnreadableFile, explained

if TYPE_CHECKING:
    import pyarrow

logger = logging.getLogger(__name__)

PARQUET_START = b"PAR1"
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx and .ods are zip files, and .xls is OLE


class ParquetColumns(NamedTuple):
    schema: "pyarrow.Schema"
    categories: dict[str, list[object]]


def parquet_rows(stream: IO[bytes], name: str) -> Iterator[tuple[dict[str, object], ParquetColumns]]:
    """Each row, with what is known of the file's columns."""
    with explained(name, "is Parquet, which needs pyarrow: pip install pyarrow"):
        import pyarrow.parquet
    with explained(name, "is a damaged Parquet file"):
        is_on_disk = isinstance(getattr(stream, "raw", None), io.BufferedReader) and stream.seekable()
        source = stream if is_on_disk else pyarrow.BufferReader(stream.read())
        table = pyarrow.parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)
        names, columns = table.schema_arrow.names, None
        if doubled := [column for column, count in Counter(names).items() if count > 1]:
            raise UnreadableFile(name, f"has two columns named {doubled[0]!r}: rename one")
        for batch in table.iter_batches(256, use_threads=False):
            columns = columns or ParquetColumns(table.schema_arrow, _categories(batch))
            cells = zip(*(_cells(batch[column], column, name) for column in names), strict=True)
            yield from ((dict(zip(names, row, strict=True)), columns) for row in cells)


def _cells(values: "pyarrow.Array", column: str, name: str) -> list[object]:
    if values.type == "time64[ns]":  # Python's times end at microseconds
        return values.cast("string").to_pylist()
    if "time64[ns]" in str(values.type):
        raise UnreadableFile(name, f"nests times with nanoseconds in {column!r}: cast them to microseconds")
    with explained(name, f"has a value in {column!r} that Python cannot hold"):
        return values.to_pylist()


def _categories(batch: "pyarrow.RecordBatch") -> dict[str, list[object]]:
    columns = zip(batch.schema.names, batch.columns, strict=True)
    return {name: column.dictionary.to_pylist() for name, column in columns if hasattr(column, "dictionary")}


def parquet_lines(stream: IO[bytes], name: str) -> Iterator[str]:
    """A Parquet file's rows as JSON Lines. Dates and decimals become strings, and pictures null."""
    for row, _ in parquet_rows(stream, name):
        yield json.dumps(row, default=lambda value: None if isinstance(value, bytes) else str(value)) + "\n"


def workbook_rows(stream: IO[bytes], name: str) -> list[list[object]]:
    """The rows of the first visible sheet that holds anything. An empty cell is None."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with explained(name, "is a binary file, and no workbook that can be opened. Save it as CSV or text"):
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        tabs = sorted(workbook.sheets_metadata, key=lambda tab: tab.visible != SheetVisibleEnum.Visible)
        sheets = [sheet for tab in tabs if (sheet := workbook.get_sheet_by_name(tab.name)).start]
    if not sheets:
        raise UnreadableFile(name, "is an empty workbook")
    if others := ", ".join(repr(sheet.name) for sheet in sheets[1:]):
        logger.warning(f"{name}: only the first sheet, {sheets[0].name!r}, is read, and not {others}")
    rows = list(sheets[0].iter_rows())
    timed = {column for row in rows for column, cell in enumerate(row) if isinstance(cell, datetime.datetime)}
    return [[_cell_value(cell, column in timed) for column, cell in enumerate(row)] for row in rows]


def _cell_value(cell: object, has_time: bool) -> object:
    """A workbook stores a whole number as a float, and calamine gives midnight as a date."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    if has_time and type(cell) is datetime.date:
        return datetime.datetime.combine(cell, datetime.time())
    return None if cell == "" else cell


def workbook_lines(stream: IO[bytes], name: str) -> Iterator[str]:
    """`workbook_rows`, as CSV."""
    for row in workbook_rows(stream, name):
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_ALL).writerow(row)
        yield line.getvalue().replace("\r\n", "\n")
