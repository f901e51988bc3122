import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import BadRecord
from fairseq_coherence.recipes.options import ReadOptions
from fairseq_coherence.recipes.readers.fields import recipe_of
from fairseq_coherence.recipes.recipe import Recipe
from tests.recipe_files import RECIPES, read, written

RECORDS = [recipe.to_json() for recipe in RECIPES]
FIRST, _, THIRD = RECIPES


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS),
        json.dumps({"data": {"recipes": RECORDS}}, indent=2),
        json.dumps({f"id{index}": record for index, record in enumerate(RECORDS)}),
        "".join(json.dumps(record, indent=2) for record in RECORDS),
        json.dumps({"ingredients": ["salt"], "name": "Book", "recipes": RECORDS}),
        json.dumps({"rows": [{"row_idx": 0, "row": record} for record in RECORDS]}),
        json.dumps({key: [record[key] for record in RECORDS] for key in RECORDS[0]}),
        json.dumps({key: dict(enumerate(record[key] for record in RECORDS)) for key in RECORDS[0]}),
        json.dumps([{**record, "rating": float("nan"), "id": 10**30} for record in RECORDS]),
        "// mine\n" + json.dumps(RECORDS, indent=1).replace("\\n", "\n").replace("\n]", ",\n];"),
        f"```json\n// my recipes\n{written('jsonl')}```\n",
        written("jsonl").replace("\n", ",\n  \n"),
        written("jsonl").replace("\n", "", 1),
        written("jsonl").replace('"]', '",]').replace("}", ", }"),
        written("jsonl").replace('"title"', '"Recipe Name"').replace('"instructions"', '"DIRECTIONS"'),
    ],
)
def test_layouts(tmp_path, content):
    assert read(tmp_path, content, strict=True)[0] == RECIPES


def test_a_wrapper_may_be_larger_than_any_record(tmp_path):
    records = [{**RECORDS[0], "photo": "x" * 100_000}] * 25
    assert read(tmp_path, json.dumps({"recipes": records}), strict=True)[0] == [FIRST] * 25


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ('{"title": "a", "instructions": "b" "c"}', "broken JSON"),
        ('"title": "a", "instructions": "b"}', "broken JSON"),
        ("{'title': 'a'}", "broken JSON"),
        ("null", "broken JSON"),
        ("{" * 100_000, "broken JSON"),
        ('{"title": "a", "instructions": null}', "no instructions"),
        ('{"title": "a"}', "no key for the instructions"),
        ('{"title": "a", "instructions": ' + "[" * 100 + '"b"' + "]" * 100 + "}", "nested deeper"),
        ('{"title": "a", "instructions": ' + "[" * 5000 + "]" * 5000 + "}", "nested deeper"),
        ('{"a":' * 20_000 + "1" + "}" * 20_000, "nested deeper"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_line_counts_once(tmp_path, record, reason):
    recipes, skipped = read(tmp_path, written("jsonl", [FIRST, record + "\n", THIRD]))
    assert recipes == [FIRST, THIRD]
    ((found, count),) = skipped.counts.items()
    assert found.startswith(reason) and count == 1


@pytest.mark.parametrize("rest", ['{"title": "a" "b"},\n{}]', '{"title": "cut', "{'title': 'a'}]"])
def test_a_broken_document_is_an_error_that_names_the_line(tmp_path, rest):
    with pytest.raises(UserError, match="input, line 3: broken JSON"):
        read(tmp_path, f"[\n{json.dumps(RECORDS[0])},\n{rest}")


def test_an_object_among_recipes_is_counted(tmp_path):
    recipes, skipped = read(tmp_path, json.dumps({"recipes": [*RECORDS, {"title": "a"}]}))
    assert (recipes, skipped.counts.total()) == (RECIPES, 1)


def test_batches_lose_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("fairseq_coherence.files.json_stream.BATCH_EVENTS", 20)
    content = json.dumps({"name": "Book", "a": RECORDS * 5, "b": dict(enumerate(RECORDS * 5))})
    recipes, skipped = read(tmp_path, content)
    assert (recipes, skipped.counts) == (RECIPES * 10, {})


def test_a_broken_first_line_does_not_hide_the_format(tmp_path):
    recipes, skipped = read(tmp_path, "oops\n" + written("jsonl"))
    assert (recipes, skipped.places["broken JSON"]) == (RECIPES, [f"{tmp_path}/input, line 1"])


def test_keys_may_be_named(tmp_path):
    content = '{"title": "no", "nom": "Pain", "liste": ["farine"], "texte": "Cuire."}'
    columns = {"title_column": "nom", "ingredients_column": "liste", "instructions_column": "Texte"}
    assert read(tmp_path, content, **columns)[0] == [Recipe("Pain", ("farine",), "Cuire.")]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, ()),
        ("1 egg\n2 figs, dried", ("1 egg", "2 figs, dried")),
        ("egg\tfig", ("egg", "fig")),
        ("egg; figs, dried", ("egg", "figs, dried")),
        ("egg | fig", ("egg", "fig")),
        ("egg, fig (ripe, black)", ("egg", "fig (ripe, black)")),
        ("1 egg, beaten, 2 figs", ("1 egg, beaten", "2 figs")),
        ("[optional] salt", ("[optional] salt",)),
        ([{"quantity": 2, "unit": "cups", "name": "flour"}], ("2 cups flour",)),
        ([{"name": "Sauce", "ingredients": ["egg"]}, {"text": ""}], ("egg",)),
        ({"Sauce": ["egg"], "Base": ["fig"]}, ("egg", "fig")),
        ({"flour": "2 cups"}, ("flour 2 cups",)),
        (["\x1b[1megg\x1b[0m\0", "a\xa0fig\ud800", "cre\u0300me"], ("egg", "a fig", "crème")),
    ],
)
def test_shapes_of_ingredients(value, expected):
    record = {"title": "a", "ingredients": value, "steps": "b"}
    assert recipe_of(record, ReadOptions()).ingredients == expected


def test_markup_is_removed_from_json_ld_alone(tmp_path):
    record = {"name": "M&amp;amp;M", "recipeInstructions": "<b>Heat</b> to <200 &deg;C.<br>Add salt&pepper."}
    assert read(tmp_path, json.dumps(record))[0][0].instructions == record["recipeInstructions"]
    (recipe,), _ = read(tmp_path, json.dumps({"@type": "Recipe", **record}))
    assert recipe == Recipe("M&M", (), "Heat to <200 °C.\nAdd salt&pepper.")


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=8)
    | st.just("['a', {1: b'2'}]"),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["text", "name", "@type", "x"]), inner),
    max_leaves=6,
)


@given(VALUES, VALUES, VALUES)
def test_any_values_make_a_recipe_of_strings_or_a_bad_record(title, ingredients, steps):
    try:
        recipe = recipe_of({"title": title, "ingredients": ingredients, "steps": steps}, ReadOptions())
    except BadRecord as fault:
        assert fault.reason in ("no title", "no instructions", "a broken list inside a field")
    else:
        assert all(isinstance(text, str) and text for text in (recipe.title, *recipe.ingredients))
