"""Flags and argparse types that several commands share."""

import argparse
import contextlib
import math
import re
from collections.abc import Callable

# ISO 639-1. The splitter takes any other code for English, without a word.
_LANGUAGES = frozenset(
    "aa ab ae af ak am an ar as av ay az ba be bg bh bi bm bn bo br bs ca ce ch co cr cs cu cv cy da de dv "
    "dz ee el en eo es et eu fa ff fi fj fo fr fy ga gd gl gn gu gv ha he hi ho hr ht hu hy hz ia id ie ig "
    "ii ik io is it iu ja jv ka kg ki kj kk kl km kn ko kr ks ku kv kw ky la lb lg li ln lo lt lu lv mg mh "
    "mi mk ml mn mr ms mt my na nb nd ne ng nl nn no nr nv ny oc oj om or os pa pi pl ps pt qu rm rn ro ru "
    "rw sa sc sd se sg si sk sl sm sn so sq sr ss st su sv sw ta te tg th ti tk tl tn to tr ts tt tw ty ug "
    "uk ur uz ve vi vo wa wo xh yi yo za zh zu".split()
)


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


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        metavar="D",
        help="for the teacher, such as cpu or cuda:1 (default: a GPU if there is one)",
    )


def language_code(code: str) -> str:
    """`de`, from `de`, `DE` or `de-AT`."""
    match = re.fullmatch(r"([a-z]{2})(?:[-_]\w+)*", code.lower())
    if not match or match[1] not in _LANGUAGES:
        raise argparse.ArgumentTypeError(
            f"expected a two-letter code of ISO 639-1, such as en, de, ja or zh, not {code!r}"
        )
    return match[1]
