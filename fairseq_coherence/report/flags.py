"""Read a run's flags from the `settings:` line of its log, and find where runs differ."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from fairseq_coherence.errors import flag
from fairseq_coherence.report.names import file_names

_SETTINGS = re.compile(r"\bsettings: (\{.*\})\s*$")
# These say where a run wrote, not what it did.
_IGNORED = {"save_dir", "log_file", "tensorboard_logdir", "distributed_init_method"}

FlagRow = tuple[str, list[str | None]]  # a flag, and its value in each run; None for its default


@dataclass(frozen=True)
class FlagTable:
    runs: list[str]
    differing: list[FlagRow]
    unlogged: list[str]  # runs whose logs lack the line


def logged_flags(line: str) -> dict[str, str]:
    """The flags in a log's line that are not at their defaults, such as {"--lr": "0.001"}."""
    match = _SETTINGS.search(line)
    try:
        settings = json.loads(match[1]) if match else {}
    except (ValueError, RecursionError):
        return {}
    return {flag(name): _as_typed(value) for name, value in settings.items() if name not in _IGNORED}


def compare_flags(flags_of: Mapping[str, Mapping[str, str]]) -> FlagTable:
    """Where the runs differ. `flags_of` has each run's flags under its name."""
    runs = {name: flags for name, flags in flags_of.items() if flags}
    differing: list[FlagRow] = []
    for name in sorted({name for flags in runs.values() for name in flags}):
        values = [flags.get(name) for flags in runs.values()]
        if len(set(values)) > 1:
            differing.append((name, _without_folders(values)))
    return FlagTable(list(runs), differing, [name for name in flags_of if name not in runs])


def _without_folders(values: list[str | None]) -> list[str | None]:
    """A value may list several paths, as --teacher does."""
    paths = [part for value in values for part in (value or "").split(os.pathsep) if os.sep in part]
    name_of = dict(zip(paths, file_names(paths), strict=True))
    return [
        value and os.pathsep.join(name_of.get(part, part) for part in value.split(os.pathsep))
        for value in values
    ]


def _as_typed(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return {"True": "on", "False": "off"}.get(str(value), str(value))
