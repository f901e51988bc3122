"""Flags and argparse types that several commands share."""

import argparse
import contextlib
import math
import re
from collections.abc import Callable


def whole_number(minimum: int, maximum: int = 10**9) -> Callable[[str], int]:
    def parse(text: str) -> int:
        try:
            if minimum <= int(text) <= maximum:
                return int(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(
            f"expected a whole number from {minimum} to {maximum:,}, not {text!r}"
        )

    return parse


def positive_number(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number above 0, not {text!r}")


def _text_encoding(name: str) -> str:
    try:
        b"text".decode(name, "ignore")
    except (LookupError, ValueError):
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding: try cp1252 or cp437") from None
    return name


def add_encoding_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--encoding`, unless the parser has it."""
    with contextlib.suppress(argparse.ArgumentError):
        parser.add_argument(
            "--encoding",
            type=_text_encoding,
            metavar="NAME",
            help="of the text files that are read (default: a byte-order mark's, else UTF-8, else cp1252)",
        )


def language_code(code: str) -> str:
    """`de`, from `de`, `DE` or `de-AT`."""
    if not (match := re.fullmatch(r"([a-z]{2})(?:[-_]\w+)*", code.lower())):
        raise argparse.ArgumentTypeError(f"expected a two-letter code, such as en or de, not {code!r}")
    return match[1]
