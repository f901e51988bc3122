"""Read a run's flags from the configuration that fairseq-train logs, and find where runs differ."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_CONFIGURATION = "{'_name': None, 'common': {"
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# The line is no Python literal: it has bare words for choices, and a Namespace(...) for older models.
_ITEM = re.compile(
    rf"(?:'(?P<key>\w+)': |\b(?P<attribute>\w+)=)"
    rf"(?:(?P<opens>\{{|Namespace\()|(?P<value>{_STRING}|[\[(](?:{_STRING}|[^\[\]()'\"])*[\])]|[^,{{}}()]*))"
    r"|[})]"
)
# These say where a run wrote, not what it did.
_IGNORED = {"--save-dir", "--log-file", "--tensorboard-logdir", "--user-dir", "--distributed-init-method"}

FlagRow = tuple[str, list[str | None]]  # a flag, and its value in each run that has it


@dataclass(frozen=True)
class FlagTable:
    runs: list[str]
    differing: list[FlagRow]  # flags with different values
    partial: list[FlagRow]  # the other flags that only some runs have, as another --arch brings
    unlogged: list[str]  # runs whose logs lack the configuration


def logged_flags(line: str) -> dict[str, str]:
    """The flags in a log's line, such as {"--lr": "0.001"}. Only the configuration's line has any."""
    start = line.find(_CONFIGURATION)
    if start < 0:
        return {}
    flags: dict[str, str] = {}
    groups: list[str] = []  # such as ["model", "decoder"]
    for item in _ITEM.finditer(line, start):
        key = item["key"] or item["attribute"]
        if key is None:
            del groups[-1:]
        elif item["opens"]:
            groups.append(key)
        elif key != "_name":
            flags.setdefault(_flag([*groups[1:], key]), _as_typed(item["value"]))
        elif len(groups) == 1 and item["value"] != "None":
            flags.setdefault("--arch" if groups == ["model"] else _flag(groups), _as_typed(item["value"]))
    return {flag: value for flag, value in flags.items() if flag not in _IGNORED}


def compare_flags(flags_of: Mapping[str, Mapping[str, str]]) -> FlagTable:
    """Where the runs differ. `flags_of` has each run's flags under its name."""
    runs = {name: flags for name, flags in flags_of.items() if flags}
    differing: list[FlagRow] = []
    partial: list[FlagRow] = []
    for flag in sorted({flag for flags in runs.values() for flag in flags}):
        values = [flags.get(flag) for flags in runs.values()]
        if len(set(values) - {None}) > 1:
            differing.append((flag, values))
        elif None in values:
            partial.append((flag, values))
    return FlagTable(list(runs), differing, partial, [name for name in flags_of if name not in runs])


def _flag(keys: Sequence[str]) -> str:
    return "--" + "-".join(keys).replace("_", "-")


def _as_typed(value: str) -> str:
    """A value without its quotes, and a list of one item without its brackets."""
    if value.startswith("[") and "," not in value and value != "[]":
        value = value[1:-1]
    return value[1:-1] if re.fullmatch(_STRING, value) else value
