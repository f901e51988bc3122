"""Declare a flag as a field of a configuration dataclass."""

from dataclasses import field
from typing import Any


def option(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


def inherited(value: Any, default: Any) -> Any:
    """A field that fairseq fills from another group. In a dataclass built by hand it is still `${...}`."""
    return default if isinstance(value, str) and value.startswith("${") else value
