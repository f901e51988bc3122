"""How a table was saved, so that its rows can be written back in the same way."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.tables import column_key

if TYPE_CHECKING:
    import pyarrow


@dataclass(frozen=True)
class Layout:
    """
    Attributes:
        needs_bom: whether it was saved for a spreadsheet, which takes UTF-8 only with a byte-order mark
        header: each column's name as typed, under the distinct name that rows have for it
        schema: a Parquet file's
        categories: the values that each of its categorical columns may have, in their order
    """

    separator: str = ","
    needs_bom: bool = False
    header: Mapping[str, str] = field(default_factory=dict)
    schema: "pyarrow.Schema | None" = None
    categories: Mapping[str, list[object]] = field(default_factory=dict, compare=False)

    @cached_property
    def _columns(self) -> dict[str, dict[int, str]]:
        columns: dict[str, dict[int, str]] = {}
        for number, name in enumerate(self.header.values(), start=1):
            columns.setdefault(column_key(name), {})[number] = name
        return columns

    def refuse_ambiguous(self, name: str, place: str) -> None:
        """Raise UserError if `name` fits several columns, and is not the exact name of just one."""
        fitting = self._columns.get(column_key(name), {})
        if len(fitting) > 1 and list(fitting.values()).count(name) != 1:
            both = " and ".join(f"column {number}, {typed!r}" for number, typed in fitting.items())
            raise UserError(f"{place}: {name!r} could be {both}. Rename all but one")


NO_LAYOUT = Layout()
