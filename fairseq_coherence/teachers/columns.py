"""Take texts and sources as users hold them: in lists, arrays, or columns of pandas or datasets."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

from fairseq_coherence.errors import UserError
from fairseq_coherence.text.chat import Text


def as_column(values: Any, name: str) -> list[Text]:
    """In their order, whatever their index. A gap becomes an empty string."""
    if isinstance(values, str):
        raise UserError(f"{name} come in lists: put a single one in a list too")
    is_table = isinstance(values, Mapping) or hasattr(values, "columns") or hasattr(values, "column_names")
    if is_table or isinstance(values, Set) or not isinstance(values, Iterable):
        raise UserError(
            f"{name} come in a list or in one column of a table, not in a {type(values).__name__}"
        )
    return list(map(as_cell, values))


def as_cell(value: Any) -> Text:
    if hasattr(value, "as_py"):  # of Arrow
        value = value.as_py()
    if hasattr(value, "tolist"):
        value = value.tolist()
    is_gap = (
        value is None or type(value).__name__ == "NAType" or (isinstance(value, float) and value != value)
    )
    return "" if is_gap else value
