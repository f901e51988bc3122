"""Under fairseq's own commands, a user's mistake exits 2 with one message and no traceback."""

import sys
from pathlib import Path
from types import TracebackType

from fairseq_coherence.errors import EXIT_CODE, UserError

_previous_hook = sys.excepthook


def _report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    if isinstance(error, UserError):
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_CODE)
    _previous_hook(kind, error, traceback)


def started_by_fairseq() -> bool:
    """A user's own script keeps its tracebacks."""
    program = Path(sys.argv[0]) if sys.argv else Path()
    return program.name.startswith("fairseq-") or program.parent.name == "fairseq_cli"


if started_by_fairseq():
    sys.excepthook = _report
