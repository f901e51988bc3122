"""What every reader shares: the checks on a recipe, and how a bad record is set aside."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from fairseq_coherence.files.skips import BadRecord, SkipLog
from fairseq_coherence.recipes.options import ReadOptions
from fairseq_coherence.recipes.readers.suspects import checked
from fairseq_coherence.recipes.recipe import Recipe
from fairseq_coherence.text.folding import composed

MAX_RECIPE = 100_000  # characters

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufeff\u200b]")
_ODD_SPACE = re.compile("[\t\x0b\x0c\xa0\u2007\u202f]")
_LINE_END = re.compile("[\n\r\u2028\u2029]+")
_PTB_BRACKET = re.compile(r"(?<!\S)-([lr][rsc]b)-(?!\S)", re.IGNORECASE)
_BRACKETS = {"lrb": "(", "rrb": ")", "lsb": "[", "rsb": "]", "lcb": "{", "rcb": "}"}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading:
    """One file being read."""

    name: str
    options: ReadOptions
    skipped: SkipLog
    _text_keys: set[str] = field(default_factory=set, compare=False)

    def skip(self, line: int, fault: BadRecord) -> None:
        detail = f", {fault.detail}" if fault.detail else ""
        self.skipped.add(fault.reason, f"{self.name}, line {line}{detail}")

    def note_text_key(self, key: str) -> None:
        """Say, once, that the instructions are taken from a key that is not one of the usual ones."""
        if key not in self._text_keys:
            self._text_keys.add(key)
            logger.warning(f"{self.name}: taking the instructions from {key!r} (see --instructions-column)")

    def attempt(self, line: int, parse: Callable[..., Recipe], *arguments: Any) -> Iterator[Recipe]:
        """The recipe that `parse` makes of the record at `line`, unless it is bad. Doubts are counted."""
        try:
            recipe, doubts = checked(parse(*arguments))
        except BadRecord as fault:
            self.skip(line, fault)
        else:
            for doubt in doubts:
                self.skipped.add(doubt, f"{self.name}, line {line}", kept=True)
            yield recipe


def make_recipe(title: str, ingredients: Iterable[str], steps: Iterable[str]) -> Recipe:
    """Text stays as written, less what cannot be seen. Each step or paragraph gets a line of its own."""
    ingredients, instructions = list(ingredients), "\n".join(steps)
    if len(title) + sum(map(len, ingredients)) + len(instructions) > MAX_RECIPE:
        raise BadRecord(f"a recipe longer than the limit of {MAX_RECIPE:,} characters")
    recipe = Recipe(
        _tidy(title, " "),
        tuple(filter(None, (_tidy(item, " ") for item in ingredients))),
        _tidy(instructions, "\n"),
    )
    if not recipe.title:
        raise BadRecord("no title")
    if not recipe.instructions:
        raise BadRecord("no instructions")
    return recipe


def _tidy(text: str, line_end: str) -> str:
    if not text.isprintable():
        text = _ODD_SPACE.sub(" ", _INVISIBLE.sub("", _COLOUR_CODE.sub("", text)))
        text = line_end.join(filter(None, map(str.strip, _LINE_END.split(text))))
    if "b-" in text or "B-" in text:
        text = _PTB_BRACKET.sub(lambda match: _BRACKETS.get(match[1].lower(), match[0]), text)
    return composed(text).strip()


def paragraphs(lines: Iterable[str]) -> list[str]:
    """Undo hard wrapping. An empty line or a drawn rule ends a paragraph."""
    found: list[list[str]] = [[]]
    for line in lines:
        if line.strip(" \t-=~*_"):
            found[-1].append(line.strip())
        else:
            found.append([])
    return [" ".join(paragraph) for paragraph in found if paragraph]
