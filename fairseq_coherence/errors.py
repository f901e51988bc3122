"""The one exception that stands for a user's mistake."""

import math

EXIT_CODE = 2


class UserError(ValueError):
    """Bad input. The message names the file, line or flag; commands print it without a traceback."""


def flag(name: str) -> str:
    """The flag behind a setting's name, as users type it."""
    return "--" + name.replace("_", "-")


def counted(count: int, noun: str) -> str:
    """For a message: "1 text", "1,000 texts"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def require_range(settings: object, name: str, low: float, high: float = math.inf) -> None:
    """Refuse the flag behind the attribute `name` unless it lies from `low` to `high`."""
    value = getattr(settings, name)
    if not (low <= value <= high and math.isfinite(value)):
        bounds = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise UserError(f"{flag(name)} must be {bounds}, not {value}")
