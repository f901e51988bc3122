"""fairseq-interactive reads strict UTF-8, and glues a byte-order mark to the first word."""

import sys
from collections.abc import Iterator
from itertools import islice

from fairseq_coherence.files.text import read_lines
from fairseq_coherence.import_hook import after_import

_COMMAND = "fairseq_cli.interactive"


def buffered_read(path: str, buffer_size: int) -> Iterator[list[str]]:
    # Standard input may be a person typing, so nothing waits to see how it is encoded.
    lines = (line.lstrip("\ufeff").strip() for line in (sys.stdin if path == "-" else read_lines(path)))
    while buffer := list(islice(lines, buffer_size)):
        yield buffer


after_import(_COMMAND, lambda: setattr(sys.modules[_COMMAND], "buffered_read", buffered_read))
