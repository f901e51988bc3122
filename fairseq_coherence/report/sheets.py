"""The blinded pairwise sheet of Bosselut et al. 2018, section 6.2, and the key that unblinds it."""

import csv
import dataclasses
import hashlib
import io
import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.presets.documents import is_raw
from fairseq_coherence.evaluation.systems import System
from fairseq_coherence.files.text import read_text
from fairseq_coherence.recipes.recipe import Recipe
from fairseq_coherence.report.examples import describe_input
from fairseq_coherence.report.picking import choose_ids
from fairseq_coherence.report.questions import QUESTIONS, RECIPE_COLUMNS, TEXT_COLUMNS
from fairseq_coherence.text.recipe_cleaning import tokenize

KEY_FORMAT_VERSION = 1
# No digits and no vowels, so that no spreadsheet takes a code for a number or a date.
_CODE_LETTERS = "bcdfghjkmnpqrstv"


@dataclass(frozen=True)
class Item:
    """Which sample and systems one row of the sheet shows. Only the key has this."""

    sample: int
    challenger: int  # the system that the first is compared with
    first_is_a: bool
    gold_words: int | None


@dataclass(frozen=True)
class Key:
    systems: list[str]
    items: dict[str, Item]
    questions: dict[str, str] = dataclasses.field(default_factory=QUESTIONS.copy)  # by their columns

    def to_text(self) -> str:
        saved = {"format_version": KEY_FORMAT_VERSION, **dataclasses.asdict(self)}
        if self.questions == QUESTIONS:  # a key without any asks the paper's
            del saved["questions"]
        return json.dumps(saved, indent=1) + "\n"


def make_sheet(
    systems: Sequence[System],
    references: Sequence[str] | None,
    recipes: Sequence[Recipe] | None,
    count: int,
    seed: int,
    questions: Mapping[str, str] = QUESTIONS,
    cooking: bool = True,
) -> tuple[str, Key]:
    """The CSV text and its key. The first system meets each other one on the same `count` samples."""
    generator = random.Random(seed)
    ids = choose_ids(len(systems[0].samples), count, seed)
    items = []
    for challenger in range(1, len(systems)):
        # Judges favour a side, so each system is on each side equally often.
        offset = generator.randrange(2)
        for turn, id in enumerate(generator.sample(ids, len(ids))):
            gold_words = len(tokenize(references[id])) if references else None
            items.append(Item(id, challenger, turn % 2 == offset, gold_words))
    generator.shuffle(items)

    written = _in_one_style(systems, cooking)
    sheet, key = io.StringIO(), Key([system.name for system in systems], {}, dict(questions))
    writer = csv.writer(sheet)
    writer.writerow([*(RECIPE_COLUMNS if cooking else TEXT_COLUMNS), *map(_as_text, questions)])
    for position, item in enumerate(items):
        title, ingredients = describe_input(item.sample, systems, recipes, cooking)
        shown = [title, "; ".join(ingredients)] if cooking else [title]
        texts = [written[number][item.sample] for number in (0, item.challenger)]
        cells = [*shown, *(texts if item.first_is_a else texts[::-1])]
        code = _code(position, cells)
        key.items[code] = item
        writer.writerow([code, *map(_as_text, cells), *[""] * len(questions)])
    return sheet.getvalue(), key


def _in_one_style(systems: Sequence[System], cooking: bool) -> list[list[str]]:
    """Each system's texts. Prose beside tokens would show which is which, so then all become tokens."""
    written = [system.texts for system in systems]
    if len(set(map(is_raw, written))) == 1:
        return written
    cleaning = Preparation(tokenizer="recipe" if cooking else "prose", lowercase=True)
    return [list(map(cleaning.encode, texts)) for texts in written]


def read_key(path: str) -> Key:
    text = read_text(path, "utf-8")
    try:
        saved = json.loads(text)
        newer = saved["format_version"] > KEY_FORMAT_VERSION
        if not newer:
            key = Key(
                list(map(str, saved["systems"])),
                {code: Item(**item) for code, item in saved["items"].items()},
                dict(saved.get("questions", QUESTIONS).items()),
            )
            if (
                key.items
                and key.questions
                and all(_is_sound(item, len(key.systems)) for item in key.items.values())
            ):
                return key
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        newer = False
    if newer:
        raise UserError(f"--key {path} has a later format: upgrade fairseq-coherence to read it")
    raise UserError(f"--key {path} is not the key that judge wrote beside the sheet")


def _is_sound(item: Item, systems: int) -> bool:
    typed = isinstance(item.first_is_a, bool) and isinstance(item.gold_words, int | None)
    return typed and item.challenger in range(1, systems)


def _code(position: int, cells: Sequence[str]) -> str:
    """A row's code, hashed from what it shows: it tells a judge nothing, and fits no other sheet's key."""
    digest = hashlib.sha256(json.dumps([position, *cells]).encode()).digest()
    return "".join(_CODE_LETTERS[byte % len(_CODE_LETTERS)] for byte in digest[:10])


def _as_text(cell: str) -> str:
    """Put the cell on one line, and keep a spreadsheet from running it as a formula."""
    cell = " ".join(cell.split())
    return f"'{cell}" if cell.startswith(tuple("=+-@＝＋－＠")) else cell
