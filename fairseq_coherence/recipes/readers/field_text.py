"""Take the steps or the ingredients out of a field's value, whatever its keys and however it nests."""

import functools
import re
from typing import Any

from fairseq_coherence.files.json_stream import MAX_NESTING, TOO_DEEP
from fairseq_coherence.files.skips import BadRecord
from fairseq_coherence.files.tables import column_key

# The keys of a step or an ingredient, as `_role` spells them, in order of preference.
_STEP_LISTS = "itemlistelement steps instructions directions method".split()
_STEP_TEXTS = """text displaytext original originaltext rawtext raw instruction direction step formattedtext
    rendered content body description desc details value item items list""".split()
_INGREDIENT_LISTS = "itemlistelement ingredients components items list lines".split()
_WHOLE_LINES = "originaltext original originalstring rawtext raw text displaytext display line".split()
_AMOUNTS = "quantity amount qty value measurements measurement".split()
_UNITS = "unit unittext units unitname unitofmeasure quantitytype measure".split()
_FOODS = "name food foodname ingredient item product".split()
_NOTES = "note notes preparation comment extracomment".split()
_LABELS = "description label title".split()
_ORDINALS = "position order number index sortorder step".split()
_NO_TEXT = re.compile(
    r"(?:^|_)(?:id|uu?id|key|slug|type|context|url|link|href|image|photo|picture|video|media|time|timer|duration"
    r"|length|date|at|position|order|number|index|temperature|appliance|equipment|tool|reference|tag|aisle"
    r"|nutrition|author|name|title|heading|header|ingredient|note|tip)s?$"
)
_NOT_WORDS = re.compile(r"\s*(?:step\s*\d+\W*|n/a|https?://\S+|[\d:.TZ+-]+)\s*", re.IGNORECASE)
_LETTER = re.compile(r"[^\W\d_¼-¾⅐-⅞]")


def has_words(text: str) -> bool:
    """Whether this is more than a number, a step's label, a date or an address."""
    return bool(_LETTER.search(text)) and not _NOT_WORDS.fullmatch(text)


def steps_in(value: Any, depth: int = 0) -> list[str]:
    """The texts of the steps, through lists and sections, without headings, ids or times."""
    if isinstance(value, str):
        return [value]
    if depth > MAX_NESTING:
        raise BadRecord(TOO_DEEP)
    value = _rows_of(value)
    if isinstance(value, list | tuple):
        return [text for item in _in_order(value) for text in steps_in(item, depth + 1)]
    if not isinstance(value, dict):
        return _scalar(value)
    fields = _by_role(value)
    if _is_heading(fields):
        return []
    known = [role for role in (*_STEP_LISTS, *_STEP_TEXTS) if role in fields]
    if _is_sections(value) or all(
        re.search(r"\d", str(key)) for key in value
    ):  # {"Sauce": [...]}, {"1": ...}
        return steps_in(_other_values(value, ()), depth + 1)
    for role in known:
        if any(map(has_words, texts := steps_in(fields[role], depth + 1))):
            return texts
    others = [text for text in steps_in(_other_values(value, known), depth + 1) if has_words(text)]
    if len(value) == 1 and others:
        key = str(next(iter(value)))
        # YAML reads "- Make the sauce: whisk it" as an object.
        return [f"{key}: {others[0]}", *others[1:]] if " " in key else others
    sentences = [text for text in others if " " in text.strip() or text.endswith((".", "!", "。"))]
    # Some pages give a step nothing but a name. Beside an empty text or list, a name is only a heading.
    kind = str(fields.get("type")).lower()
    heading = "section" in kind or any(_role(key) in (*_STEP_LISTS, *_STEP_TEXTS) for key in value)
    name = _scalar(fields.get("name") or fields.get("title"))
    return sentences or (name if "step" in kind or not heading else [])


def ingredients_in(value: Any, depth: int = 0, keys_are_foods: bool = True) -> list[str]:
    """One text for each ingredient: the line as written, or else its amount, unit, food and note."""
    if isinstance(value, str):
        return [value]
    if depth > MAX_NESTING:
        raise BadRecord(TOO_DEEP)
    value = _rows_of(value)
    if isinstance(value, list | tuple):
        if set(map(type, value)) <= {str}:
            return list(value)
        # Keys that every item has are names of fields.
        keys = [set(item) for item in value if isinstance(item, dict)]
        keys_are_foods = len(keys) < 2 or not set.intersection(*keys)
        return [text for item in value for text in ingredients_in(item, depth + 1, keys_are_foods)]
    if not isinstance(value, dict):
        return _scalar(value)
    fields = _by_role(value)
    if _is_heading(fields):
        return []
    if _is_sections(value) or all(str(key).isdigit() for key in value):
        return ingredients_in(list(value.values()), depth + 1)
    for key, group in value.items():
        if _role(key) in _INGREDIENT_LISTS and isinstance(group, list | dict) and (group or len(value) == 2):
            return ingredients_in(group, depth + 1)
    if line := _ingredient_line(fields):
        return [line]
    if any(_role(key) in (*_WHOLE_LINES, *_FOODS, *_INGREDIENT_LISTS, "type") for key in value):
        return []
    if keys_are_foods and not any(_role(key) == "id" for key in value):  # {"flour": "2 cups"}
        return [" ".join([str(key), *ingredients_in(item, depth + 1)]) for key, item in value.items()]
    return [" ".join(ingredients_in(_other_values(value, ()), depth + 1))]


def _ingredient_line(fields: dict[str, Any]) -> str:
    written = next(filter(has_words, (_first(fields, [role]) for role in _WHOLE_LINES)), "")
    food, note, unit = _first(fields, _FOODS), _first(fields, _NOTES), _first(fields, _UNITS)
    amount = re.sub(r"^(\d+)\.0+$", r"\1", _first(fields, _AMOUNTS))
    # Mealie keeps a meaningless amount of 1 beside a line that it has not parsed.
    unparsed = not (food or unit) and ((note and amount == "1") or (written or note)[:1].isdigit())
    if amount == "0" or unparsed or fields.get("disableamount") or fields.get("noamount"):
        amount = unit = ""
    if written and (food or not amount or not written[:1].isalpha()):
        return written
    rest = [written or food, note] if written or food or note else [_first(fields, _LABELS)]
    return " ".join(filter(None, [amount, unit, ", ".join(filter(None, rest))]))


def _first(fields: dict[str, Any], roles: list[str], depth: int = 0) -> str:
    """The first of these parts of an ingredient that has a text. A part may be an object of its own."""
    for part in (fields[role] for role in roles if role in fields):
        part = part[0] if isinstance(part, list) else part
        if isinstance(part, dict) and depth < 2:
            inner = _by_role(part)
            if roles is _AMOUNTS:  # {"value": 2, "unit": "cups"}, perhaps for each system of units
                inner = _by_role(inner["metric"]) if isinstance(inner.get("metric"), dict) else inner
                part = f"{_first(inner, _AMOUNTS, depth + 1)} {_first(inner, _UNITS, depth + 1)}"
            else:
                part = _first(inner, ["name", "text", "label", "title", "abbreviation"], depth + 1)
        if text := "".join(_scalar(part)).strip():
            return text
    return ""


def _scalar(value: Any) -> list[str]:
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e15:
        return [f"{value:.3f}".rstrip("0").rstrip(".")]
    return [value] if isinstance(value, str) else []


@functools.lru_cache(maxsize=4096)
def _role(key: object) -> str:
    """A key without case, punctuation or a prefix that repeats its place: `Ingredient_Name` is `name`."""
    letters = column_key(str(key)).replace("_", "").removeprefix("recipe")
    return re.sub(r"^(?:ingredient|instruction|direction|step)s?(?=[a-z]{2})", "", letters)


def _by_role(value: dict[Any, Any]) -> dict[str, Any]:
    return {_role(key): item for key, item in reversed(value.items()) if item or item == 0}


def _other_values(value: dict[Any, Any], known_roles: Any) -> list[Any]:
    """The values under keys that are neither known nor those of metadata."""
    snake_case = {key: column_key(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(key))) for key in value}
    wanted = (key for key in value if " " in str(key).strip() or not _NO_TEXT.search(snake_case[key]))
    return [value[key] for key in wanted if _role(key) not in known_roles]


def _is_heading(fields: dict[str, Any]) -> bool:
    return any(fields.get(flag) is True for flag in ("isheader", "isheading", "issection"))


def _is_sections(value: dict[Any, Any]) -> bool:
    return all(isinstance(item, list) for item in value.values())


def _rows_of(value: Any) -> Any:
    """Hugging Face stores a list of objects as one object of lists, all of one length."""
    if not (isinstance(value, dict) and len(value) > 1 and _is_sections(value)):
        return value
    named = any(_role(key) in (*_STEP_TEXTS[:9], *_FOODS) for key in value)
    if named and len({len(column) for column in value.values()}) == 1:
        return [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
    return value


def _in_order(steps: Any) -> Any:
    """Steps by their numbers, if each has its own. Exports of a database need not list them in order."""
    if not all(isinstance(step, dict) for step in steps):
        return steps
    numbers = [_first(_by_role(step), _ORDINALS) for step in steps]
    if all(re.fullmatch(r"[0-9]{1,9}", number) for number in numbers) and len(set(numbers)) == len(steps):
        return [step for _, step in sorted(zip(map(int, numbers), steps, strict=True), key=lambda it: it[0])]
    return steps
