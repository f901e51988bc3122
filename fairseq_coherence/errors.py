"""The one exception that stands for a user's mistake."""

import contextlib
import math
import os
import re
from collections.abc import Iterator

EXIT_CODE = 2
_RUSTS_OS_ERROR = re.compile(r"\(os error (\d+)\)")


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


@contextlib.contextmanager
def raising_os_errors() -> Iterator[None]:
    """Libraries that are written in Rust report a full disk only in the words of an error of their own."""
    try:
        yield
    except Exception as error:
        found = _RUSTS_OS_ERROR.search(str(error))
        if found is None:
            raise
        raise OSError(int(found[1]), os.strerror(int(found[1]))) from None
