"""How to read recipe files. Whatever is left unset is found from their content."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    # Columns of a table, or keys of a JSON record.
    title_column: str | None = None
    ingredients_column: str | None = None
    instructions_column: str | None = None
