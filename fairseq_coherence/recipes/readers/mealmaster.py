"""MealMaster's text export, which Now You're Cooking writes too."""

import itertools
import re

from fairseq_coherence.recipes.readers.base import make_recipe, paragraphs
from fairseq_coherence.recipes.recipe import Recipe

BANNER = re.compile(r"^\W{0,8}(?:MMMMM|-----).{0,80}(?:Meal-?Master|Now You're Cooking)", re.I | re.M)
END = re.compile(r"\s*MMMMM\s*$|-----\s*$")
TITLE = re.compile(r"\s*title\s*:(.*)", re.IGNORECASE)
HEADER = re.compile(r"\s*(?:categories|yield|servings)\s*:", re.IGNORECASE)

_HEADING = re.compile(r"\s*(?:MMMMM-|-----)")
# Seven columns for the amount and two for the unit, with a space after each.
_INGREDIENT = re.compile(r"[ \d./\-¼-¾]{7} [A-Za-z ]{2} +\S")
_MISALIGNED = re.compile(r"\s{3,}[\d¼-¾][\d./\-]*(?<!\.)\s")
_SECOND_COLUMN = 41
# Windows's quotes, degree sign, fractions and accented letters, which cp437 has as Greek and as box corners.
_FROM_WINDOWS = re.compile(rb"[\x91\x92\xae\xb0\xbc-\xbe\xe0\xe2-\xf7\xfb\xfc]")


def code_page(line: bytes) -> str:
    """MealMaster is a DOS program, so its files are cp437, but Windows programs write the format too."""
    return "cp1252" if _FROM_WINDOWS.search(line) else "cp437"


def parse(lines: list[str]) -> Recipe:
    """`lines` are those between the banner and the end mark."""
    lines = [line.expandtabs().replace("\xa0", " ").rstrip() for line in lines]
    start = next((index for index, line in enumerate(lines) if TITLE.match(line)), None)
    if start is None:
        return make_recipe("", [], [])
    body = itertools.dropwhile(lambda line: not line or HEADER.match(line), lines[start + 1 :])
    blocks: list[list[str]] = [[]]
    directions: list[str] = []
    listing = True
    for line in body:
        if _HEADING.match(line):  # a later part of the recipe may bring its own ingredients
            listing = bool(re.search(r"\w", line.replace("MMMMM", ""))) or listing
            blocks.append([])
            directions.append("")
        elif listing and not line:
            blocks.append([])
        elif listing and (_INGREDIENT.match(line) or _MISALIGNED.match(line)):
            blocks[-1].append(line)
        else:
            listing = False
            directions.append(line)
    entries = [entry for block in blocks for entry in _in_reading_order(block)]
    return make_recipe(lines[start].split(":", 1)[1], _join_continuations(entries), paragraphs(directions))


def _in_reading_order(block: list[str]) -> list[str]:
    """Down the first column, then down the second."""
    first, second = [], []
    for line in block:
        two = line[_SECOND_COLUMN - 1 : _SECOND_COLUMN] == " " and _INGREDIENT.match(line, _SECOND_COLUMN)
        first.append(line[:_SECOND_COLUMN] if two else line)
        second.append(line[_SECOND_COLUMN:] if two else "")
    return [" ".join(entry.split()) for entry in first + second if entry.strip()]


def _join_continuations(entries: list[str]) -> list[str]:
    items: list[list[str]] = []
    for entry in entries:
        heading = (entry.endswith(":") and not entry[0].isdigit()) or (entry[:2] == entry[-2:] == "--")
        if heading and not re.match("-[^-]", entry):
            continue
        if items and entry.startswith("-"):
            items[-1].append(entry.lstrip("- "))
        else:
            items.append([entry])
    return [" ".join(parts) for parts in items]
