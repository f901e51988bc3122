"""Make a recipe of a record with named fields: a row of a table, or a JSON object."""

import ast
import functools
import html
import json
import re
import warnings
from collections.abc import Collection, Mapping
from typing import Any

from fairseq_coherence.files.tables import column_key
from fairseq_coherence.recipes.options import ReadOptions
from fairseq_coherence.recipes.readers.base import MAX_NESTING, MAX_RECIPE, TOO_DEEP, BadRecord, make_recipe
from fairseq_coherence.recipes.recipe import Recipe

# In order of preference. Letter case, spaces and punctuation do not matter.
USUAL_NAMES = {
    "title": ("title", "recipe_title", "recipe_name", "name", "dish", "dish_name", "headline", "recipe"),
    "ingredients": (
        *(
            "ingredients_raw_str",
            "ingredient_lines",
            "recipe_ingredient",
            "ingredients",
            "recipe_ingredients",
        ),
        *("ingredient_list", "ingredients_list", "recipe_ingredient_parts", "ingredient"),
    ),
    "instructions": (
        *("instructions", "recipe_instructions", "directions", "steps", "method", "cooking_directions"),
        *("cooking_instructions", "recipe_steps", "instructions_list", "procedure", "preparation"),
    ),
}
_TEXT_KEYS = ("text", "original", "original_text", "raw_text", "raw", "instruction", "step", "@value")
_GROUP_KEYS = ("steps", "ingredients", "items")
_PART_KEYS = ("quantity", "amount", "qty", "value", "unit", "unitText", "name", "ingredient", "item")

_LIST_START = re.compile(r"""\[\s*(?:u?["']|\{|\]$)|c\(\"""")
_R_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"?', re.DOTALL)
_BREAKING_TAG = re.compile(r"</?(?:p|br|li|ol|ul|div|h\d)\b[^<>]*>", re.IGNORECASE)
_TAG = re.compile(r"</?[a-zA-Z][^<>]*>")
_ENTITY = re.compile(r"&#?\w{1,8};")


@functools.lru_cache(maxsize=256)
def find_fields(names: tuple[str, ...], options: ReadOptions) -> dict[str, str]:
    """Which of `names` holds the title, the ingredients and the instructions."""
    by_key = {_compact(name): name for name in reversed(names)}
    chosen = {field: getattr(options, f"{field}_column") for field in USUAL_NAMES}
    taken = {_compact(name) for name in chosen.values() if name}
    found = {}
    for field, usual in USUAL_NAMES.items():
        keys = (
            [_compact(chosen[field])]
            if chosen[field]
            else [k for k in map(_compact, usual) if k not in taken]
        )
        if present := [key for key in keys if key in by_key]:
            found[field] = by_key[present[0]]
    return found


def _compact(name: str) -> str:
    return column_key(name).replace("_", "")


def missing_field(names: Collection[str], options: ReadOptions) -> str | None:
    """Only the ingredients may be absent, and only if no flag named them."""
    needed = ["instructions", "title", *(["ingredients"] if options.ingredients_column else [])]
    found = find_fields(tuple(names), options)
    return next((field for field in needed if field not in found), None)


def recipe_of(record: Mapping[str, Any], options: ReadOptions, markup: bool = False) -> Recipe:
    """`markup` says that the values are HTML, as those of web pages are."""
    if field := missing_field(record, options):
        keys = ", ".join(repr(key[:30]) for key in list(record)[:8])
        raise BadRecord(f"no key for the {field} (--{field}-column names one)", f"with keys {keys or 'none'}")
    values = {field: record[name] for field, name in find_fields(tuple(record), options).items()}
    items = _as_list(values.get("ingredients"))
    texts = [_texts(values["title"])[:1], _texts(items), _texts(_as_list(values["instructions"]))]
    if markup:
        texts = [[_without_markup(text) for text in field] for field in texts]
    title, ingredients, steps = texts
    if isinstance(items, str):
        ingredients = _split_ingredients(ingredients[0])
    return make_recipe("".join(title), ingredients, _rejoin(steps))


def _as_list(value: Any) -> Any:
    """A cell may hold a list written in JSON, in Python or in R."""
    if not isinstance(value, str) or len(value) > 2 * MAX_RECIPE:
        return value
    text = value.strip()
    if text in ("character(0)", "NA", "NaN", "nan"):
        return []
    if not _LIST_START.match(text):
        return value
    if text.startswith("c(") and text.endswith(")"):
        return [item.replace('\\"', '"').replace("\\n", "\n") for item in _R_STRING.findall(text)]
    for parse in (functools.partial(json.loads, strict=False), ast.literal_eval):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about a backslash that escapes nothing
                return parse(text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            continue
    raise BadRecord("a broken list inside a field")


def _texts(value: Any, depth: int = 0) -> list[str]:
    """The strings of a field in order, through lists, steps and sections."""
    if isinstance(value, str):
        return [value]
    if depth > MAX_NESTING:
        raise BadRecord(TOO_DEEP)
    if isinstance(value, list | tuple):
        return [text for item in value for text in _texts(item, depth + 1)]
    if isinstance(value, dict):
        return _texts_of_object(value, depth + 1)
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e15:
        return [str(value)]
    return []


def _texts_of_object(value: dict[str, Any], depth: int) -> list[str]:
    for key in ("itemListElement", *_TEXT_KEYS, *_GROUP_KEYS):
        if isinstance(value.get(key), str | list | dict) and value[key]:
            return _texts(value[key], depth)
    if parts := _texts([value.get(key) for key in _PART_KEYS], depth):
        return [" ".join(filter(None, parts))]
    if "@type" in value or any(key in value for key in (*_GROUP_KEYS, *_TEXT_KEYS)):
        return _texts(value.get("description"), depth)
    if all(isinstance(item, list) or str(key).isdigit() for key, item in value.items()):
        return _texts(list(value.values()), depth)  # sections by their headings, or steps by their numbers
    return [" ".join([str(key), *_texts(item, depth)]) for key, item in value.items()]  # {"flour": "2 cups"}


def _without_markup(text: str) -> str:
    for _ in range(2):  # pages often escape twice
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    return _TAG.sub("", _BREAKING_TAG.sub("\n", text))


def _split_ingredients(text: str) -> list[str]:
    for separator in (r"[\n\t]", r"\|", ";"):
        if re.search(separator, text.strip()):
            return re.split(separator, text)
    # A comma may also be part of an item: "1 onion, chopped".
    comma = r",\s+(?=[\d¼-¾])" if re.search(r"[\d¼-¾]", text) else ","
    return re.split(comma + r"(?![^()]{0,200}\))", text)


def _rejoin(steps: list[str]) -> list[str]:
    """Food.com cut its steps at abbreviations too: 'grill 6 min', ', turning once'."""
    joined: list[list[str]] = []
    for step in steps:
        if joined and step.startswith(","):
            joined[-1].append(step)
        else:
            joined.append([step])
    return [" ".join(parts) for parts in joined]
