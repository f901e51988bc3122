"""fairseq-interactive reads strict UTF-8, and takes a byte-order mark for part of the first word."""

import sys
from collections.abc import Iterator
from itertools import islice

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.text import read_lines


def buffered_read(path: str, buffer_size: int) -> Iterator[list[str]]:
    # Standard input may be a person typing, so nothing waits to see how it is encoded.
    lines = (line.lstrip("\ufeff").strip() for line in (sys.stdin if path == "-" else read_lines(path)))
    buffer = list(islice(lines, buffer_size))
    if not buffer and path != "-":
        raise UserError(f"--input {path} is empty")
    while buffer:
        yield buffer
        buffer = list(islice(lines, buffer_size))
