"""Make a recipe of a record with named fields: a row of a table, or a JSON object."""

import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from fairseq_coherence.files.lists import as_list
from fairseq_coherence.files.skips import BadRecord
from fairseq_coherence.files.tables import column_key
from fairseq_coherence.recipes.options import ReadOptions
from fairseq_coherence.recipes.readers import cells
from fairseq_coherence.recipes.readers.base import make_recipe
from fairseq_coherence.recipes.readers.field_text import has_words, ingredients_in, steps_in
from fairseq_coherence.recipes.recipe import Recipe

# In order of preference. Letter case, spaces and punctuation do not matter.
USUAL_NAMES = {
    "title": """title recipe_title recipe_name name dish dish_name headline str_meal str_drink meal meal_name
        translated_recipe_name recipe""".split(),
    "ingredients": """ingredients_raw_str ingredient_lines recipe_ingredient extended_ingredients ingredients
        recipe_ingredients ingredient_list ingredients_list recipe_ingredient_parts ingredient ingredients_raw
        raw_ingredients ingredients_text translated_ingredients ingredient_groups ingredient_sections
        recipe_ingredient_groups""".split(),
    "instructions": """instructions recipe_instructions directions steps method cooking_directions
        cooking_instructions recipe_steps instructions_list procedure preparation str_instructions
        analyzed_instructions instruction_lines preparation_steps cooking_steps method_steps recipe_directions
        directions_list instructions_text translated_instructions instruction_groups instruction_sections
        step_groups recipe_step_groups""".split(),
}
# One column for each item, as in TheMealDB's strIngredient1 and strMeasure1.
_NUMBERED = re.compile(
    r"(?:str)?(ingredient|measure|quantity|amount|qty|unit|step|instruction|direction)(\d{1,3})"
)
_NUMBERED_FIELD = {"ingredient": "ingredients"} | dict.fromkeys(
    ["step", "instruction", "direction"], "instructions"
)
_LIKELY_TEXT = {"recipe", "text", "recipetext", "body", "content", "instruction", "direction", "howtomake"}
_NEVER_TEXT = re.compile(
    r"descr|summary|intro|note|tip|review|comment|tag|keyword|categor|nutri|author|source|yield|serv|time"
)
_DETAILS = {"recipe", "meta", "metadata", "info", "details", "data", "attributes", "fields"}
_OTHER_RECIPES = re.compile(r"related|similar|recommend|recipes$|recipedata|review|comment|nutrition|video")


@functools.lru_cache(maxsize=4096)
def compact(name: str) -> str:
    """A key without case, spaces or punctuation."""
    return column_key(name).replace("_", "")


@functools.lru_cache(maxsize=256)
def _candidates(names: tuple[str, ...], options: ReadOptions) -> dict[str, list[str]]:
    """For each field, those of `names` that may hold it, the likeliest first."""
    chosen = {field: compact(getattr(options, f"{field}_column") or "") for field in USUAL_NAMES}
    found = {}
    for field, usual in USUAL_NAMES.items():
        keys = (
            [chosen[field]] if chosen[field] else [k for k in map(compact, usual) if k not in chosen.values()]
        )
        rank = {key: index for index, key in enumerate(keys)}
        found[field] = sorted(
            (name for name in names if compact(name) in rank), key=lambda it: rank[compact(it)]
        )
    for name in names:
        numbered = _NUMBERED.fullmatch(compact(name))
        field = _NUMBERED_FIELD.get(numbered[1], "") if numbered and int(numbered[2]) == 1 else ""
        if field and not chosen[field]:
            found[field].append(name)
    # Beside another title, "recipe" is the text.
    found["title"] = [name for name in found["title"] if compact(name) != "recipe"] or found["title"]
    return found


def find_fields(names: tuple[str, ...], options: ReadOptions) -> dict[str, str]:
    """Which of `names` holds the title, the ingredients and the instructions."""
    return {field: keys[0] for field, keys in _candidates(names, options).items() if keys}


def missing_field(names: Collection[str], options: ReadOptions) -> str | None:
    """The first field that `names` lack. The ingredients may be absent, unless a flag named them."""
    found = find_fields(tuple(names), options)
    return next((field for field in _needed(options) if field not in found), None)


def _needed(options: ReadOptions) -> list[str]:
    return ["instructions", "title", *(["ingredients"] if options.ingredients_column else [])]


def text_keys(records: Sequence[Mapping[str, Any]], options: ReadOptions) -> list[str]:
    """The keys that could hold the instructions, in records with a title and ingredients but no usual key."""
    if options.instructions_column or not records or has_field(records[0], "instructions", options):
        return []
    if not all(has_field(records[0], field, options) for field in ("title", "ingredients")):
        return []
    taken = {key for keys in _candidates(tuple(records[0]), options).values() for key in keys}
    free = [key for key in records[0] if key not in taken and not re.search("ingred|^ner$", compact(key))]
    likely = [key for key in free if compact(key) in _LIKELY_TEXT]
    if likely := [key for key in likely if any(_is_prose(record.get(key), 1) for record in records)]:
        return likely
    plausible = [key for key in free if not _NEVER_TEXT.search(compact(key))]
    return [key for key in plausible if 2 * sum(_is_prose(it.get(key), 3) for it in records) > len(records)]


def _is_prose(value: Any, words: int) -> bool:
    """Whether a value has at least that many words, and if it has few, a full stop."""
    text = " ".join(filter(has_words, steps_in(value))) if isinstance(value, str | list) else ""
    count = sum(map(has_words, text.split()))
    return count >= 2 * words or (count > 0 and bool(re.search(r"[^\W\d][.!。](?:\W|$)", text)))


def has_field(record: Mapping[str, Any], field: str, options: ReadOptions) -> bool:
    """Whether the record, or a part of it, has a key for the field."""
    own = _candidates(tuple(record), options)[field]
    return bool(own) or any(True for _ in _nested_values(record, field, options))


def recipe_of(record: Mapping[str, Any], options: ReadOptions, markup: bool = False) -> Recipe:
    """The recipe in a record. `markup` says that the values are HTML, as those of web pages are."""
    if field := next((it for it in _needed(options) if not has_field(record, it, options)), None):
        keys = ", ".join(repr(key[:30]) for key in list(record)[:8])
        raise BadRecord(f"no key for the {field} (--{field}-column names one)", f"with keys {keys or 'none'}")
    title, ingredients, steps = (_texts(record, field, options, markup) for field in USUAL_NAMES)
    return make_recipe("".join(title[:1]), ingredients, _rejoin(steps))


def _texts(record: Mapping[str, Any], field: str, options: ReadOptions, markup: bool) -> list[str]:
    """The texts of the likeliest key that has words, else those of the record's parts, else what there is."""
    first: list[str] = []
    for rank, value in enumerate(_values(record, field, options)):
        texts = _texts_of_value(value, field, markup)
        # A lesser key such as "preparation" may hold "10 min" or "Bake".
        if any(map(has_words, texts)) and (not rank or field != "instructions" or _is_prose(texts, 1)):
            return texts
        first = first if rank else texts
    parts = _nested_values(record, field, options)
    return [text for value in parts for text in _texts_of_value(value, field, markup)] or first


def _texts_of_value(value: Any, field: str, markup: bool) -> list[str]:
    value = value if field == "title" else as_list(value)
    texts = ingredients_in(value) if field == "ingredients" else steps_in(value)
    texts = [cells.without_markup(text) if markup or cells.is_html(text) else text for text in texts]
    if field != "ingredients":
        return texts
    items = cells.split_ingredients(texts[0]) if isinstance(value, str) else cells.split_joined(texts)
    return [item for item in items if not item.startswith("## ")]  # Nextcloud's headings


def _values(record: Mapping[str, Any], field: str, options: ReadOptions) -> list[Any]:
    values = []
    for key in _candidates(tuple(record), options)[field]:
        if compact(key)[-1:].isdigit() and not getattr(options, f"{field}_column"):
            values.append(_numbered_items(record, field))
        elif compact(key) != "recipe" or field != "title" or isinstance(record[key], str):
            values.append(record[key])
    return values


def _numbered_items(record: Mapping[str, Any], field: str) -> list[Any]:
    items: dict[int, dict[str, Any]] = {}
    for key, value in record.items():
        numbered = _NUMBERED.fullmatch(compact(key))
        if numbered and _NUMBERED_FIELD.get(numbered[1], "ingredients") == field and str(value or "").strip():
            items.setdefault(int(numbered[2]), {})[numbered[1]] = value
    return [items[number] for number in sorted(items)]


def _nested_values(
    record: Mapping[str, Any], field: str, options: ReadOptions, depth: int = 3
) -> Iterator[Any]:
    """A field's values in the record's parts: Tandoor lists ingredients by step, and Tasty by section."""
    for key, child in record.items() if depth else ():
        if not isinstance(child, dict | list) or _OTHER_RECIPES.search(compact(key)):
            continue
        if field == "title" and compact(key) not in _DETAILS:  # an author or a section has a name too
            continue
        for part in (it for it in (child if isinstance(child, list) else [child]) if isinstance(it, dict)):
            values = _values(part, field, options)
            if field == "ingredients" and not options.ingredients_column:
                values += [value for name, value in part.items() if compact(name) == "components"]
            yield from [value for value in values if value][:1] or _nested_values(
                part, field, options, depth - 1
            )


def _rejoin(steps: list[str]) -> list[str]:
    """Join the steps that Food.com cut at an abbreviation: 'grill 6 min', ', turning once'."""
    joined: list[list[str]] = []
    for step in steps:
        if joined and step.startswith(","):
            joined[-1].append(step)
        else:
            joined.append([step])
    return [" ".join(parts) for parts in joined]
