"""Print docs/flags.md from the flags' own definitions."""

import argparse
from collections import defaultdict
from collections.abc import Iterator

from fairseq.criterions import CRITERION_REGISTRY
from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.tasks import TASK_REGISTRY

from fairseq_coherence.cli.main import COMMANDS, build_parser

HEAD = """\
# Flags

Made by `python scripts/flag_reference.py > docs/flags.md`. Everything else is fairseq's own.
Under hydra, a task's `--min-window` is `task.min_window`, and so on for `model` and `criterion`.
A task's decoding flags come from the command line, never from the checkpoint.
"""
TABLE_HEAD = ["| Flag | Default | Meaning |", "|---|---|---|"]


def rows(parser: argparse.ArgumentParser) -> list[str]:
    found = []
    for action in parser._actions:
        if action.dest == "help" or not action.help:
            continue
        name = ", ".join(f"`{flag}`" for flag in action.option_strings or [action.metavar or action.dest])
        default = " ".join(action.default) if isinstance(action.default, list | tuple) else action.default
        shown = "" if default is None or default is False or default == "" else f"`{default}`"
        choices = f" ({', '.join(f'`{choice}`' for choice in action.choices)})" if action.choices else ""
        meaning = (action.help % vars(action)).replace("|", "\\|").replace("<", "&lt;")
        found.append(f"| {name} | {shown} | {meaning}{choices} |")
    return found


def parsers() -> Iterator[tuple[str, argparse.ArgumentParser]]:
    for flag, registry in (
        ("task", TASK_REGISTRY),
        ("arch", ARCH_MODEL_REGISTRY),
        ("criterion", CRITERION_REGISTRY),
    ):
        for name, kind in sorted(registry.items()):
            if kind.__module__.startswith("fairseq_coherence."):
                parser = argparse.ArgumentParser()
                gen_parser_from_dataclass(parser, getattr(kind, "__dataclass")())
                yield f"--{flag} {name}", parser
    for command in COMMANDS:
        parser = build_parser(command.split())
        for word in command.split():
            parser = parser._actions[-1].choices[word]
        yield f"fairseq-coherence {command}", parser


def shared_rows(tables: dict[str, list[str]]) -> dict[tuple[str, ...], list[str]]:
    """The rows, under the titles of all the tables that have them."""
    titles_of: defaultdict[str, list[str]] = defaultdict(list)
    for title, table in tables.items():
        for row in table:
            titles_of[row].append(title)
    sections = defaultdict(list)
    for row, titles in titles_of.items():
        sections[tuple(titles)].append(row)
    return sections


def reference() -> str:
    sections = shared_rows({title: rows(parser) for title, parser in parsers()})
    own = [titles for titles in sections if len(titles) == 1]
    shared = [titles for titles in sections if len(titles) > 1]
    lines = [HEAD]
    for (title,) in own:
        flags = [row.split(" | ")[0][2:] for titles in shared if title in titles for row in sections[titles]]
        also = [f"[Shared flags](#shared-flags): {', '.join(flags)}", ""] if flags else []
        lines += [f"## `{title}`", "", *TABLE_HEAD, *sections[title,], "", *also]
    lines += ["## Shared flags", ""]
    for titles in shared:
        names = ", ".join(f"`{title.removeprefix('fairseq-coherence ')}`" for title in titles)
        lines += [f"Of {names}:", "", *TABLE_HEAD, *sections[titles], ""]
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference(), end="")
