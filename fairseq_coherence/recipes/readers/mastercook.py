"""MasterCook's text export (.mxp)."""

import itertools
import re
from collections.abc import Iterable

from fairseq_coherence.recipes.readers.base import make_recipe, paragraphs
from fairseq_coherence.recipes.recipe import Recipe

BANNER = re.compile(r"^[ \t>]*\* +Exported +from +MasterCook\b", re.IGNORECASE | re.MULTILINE)
END = re.compile(r"\s*(?:(?:- +){3,}-\s*$|Nutr\. Assoc\.)")

_HEADER = re.compile(r"\s*(?:recipe by|serving size|preparation time|categories)\s*:", re.IGNORECASE)
_RULE = re.compile(r"\s*-{4,} +-{4,} +-{4,}")
_INGREDIENT = re.compile(r" {10}|\s+[\d./ ]+ {2}")
# After the directions come fields such as `Source:`, each with a quoted value on the next line.
_FIELD = re.compile(r"[A-Z][\w ()]{0,40}:$")
_UNFINISHED = re.compile(r"(?:,|--|\b(?:and|or|with|of|into|in|to|for))$")


def parse(lines: list[str]) -> Recipe:
    """`lines` are those between the banner and the end mark."""
    lines = list(itertools.dropwhile(lambda line: not line, (line.expandtabs().rstrip() for line in lines)))
    title = lines[0] if lines and not _HEADER.match(lines[0]) else ""
    rule = next((index for index, line in enumerate(lines) if _RULE.match(line)), None)
    if rule is None:
        last = max((index for index, line in enumerate(lines) if _HEADER.match(line)), default=0)
        return make_recipe(title, [], _directions(list(itertools.dropwhile(bool, lines[last:]))))
    # Some mailers put an empty line after every line, and some cooks one between groups.
    end = rule + 1
    while end < len(lines) and (lines[end - 1] or not lines[end] or _INGREDIENT.match(lines[end])):
        end += 1
    entries = [(bool(line[:10].strip()), " ".join(line.split())) for line in lines[rule + 1 : end] if line]
    return make_recipe(title, join_continuations(entries), _directions(lines[end:]))


def _directions(lines: list[str]) -> list[str]:
    for index, (line, following) in enumerate(itertools.pairwise(lines)):
        if _FIELD.match(line) and following.startswith('  "'):
            return paragraphs(lines[:index])
    return paragraphs(lines)


def join_continuations(entries: Iterable[tuple[bool, str]]) -> list[str]:
    """Ingredients from (whether it has an amount, text). MasterCook has no mark for a continued line."""
    items: list[list[str]] = []
    for has_amount, text in entries:
        heading = text.endswith(":") or (text[:2] == text[-2:] and text[:2] in ("--", "**", "=="))
        if heading and not has_amount:
            continue
        if (
            items
            and not has_amount
            and (text.startswith(("-", "=", "(")) or _UNFINISHED.search(items[-1][-1]))
        ):
            items[-1].append(text.lstrip("-= "))
        else:
            items.append([text])
    return [" ".join(parts) for parts in items]
