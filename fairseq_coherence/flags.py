"""Declare a flag as a field of a configuration dataclass."""

from dataclasses import field
from typing import Any

from fairseq_coherence.errors import UserError, flag


def option(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


def switch(cfg: Any, name: str) -> bool:
    """The value of a flag that takes on or off. YAML reads a bare `on` as true, and Python passes True."""
    value = {"on": True, "true": True, "off": False, "false": False}.get(str(getattr(cfg, name)).lower())
    if value is None:
        raise UserError(f"{flag(name)} takes on or off, not {getattr(cfg, name)}")
    return value


def inherited(value: Any, default: Any) -> Any:
    """A field that fairseq fills from another group. In a dataclass built by hand it is still `${...}`."""
    return default if isinstance(value, str) and value.startswith("${") else value
