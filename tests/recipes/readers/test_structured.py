"""One recipe, in the shapes that recipe managers, APIs, data sets and web pages give it."""

import io
import json
import sys

import pytest

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.binary_tables import parquet_lines
from fairseq_coherence.recipes.recipe import Recipe
from tests.recipe_files import read

TITLE, ITEMS = "Lentil Bowl", ["200 g lentils", "2 leeks"]
RINSE, SIMMER = STEPS = ["Rinse the lentils.", "Simmer them with the leeks."]
BOWL = Recipe(TITLE, tuple(ITEMS), "\n".join(STEPS))
PARSED = [
    {"food": {"id": 4, "name": "lentils"}, "unit": {"name": "g"}, "amount": "200.000", "note": ""},
    {"food": {"id": 9, "name": "leeks"}, "unit": None, "amount": 2.0, "note": None},
]
TWICE = "a text that is there twice, of which one copy is kept"

INGREDIENTS = {
    "mealie": [
        {"title": "Base", "note": it, "food": None, "disableAmount": True, "quantity": 1} for it in ITEMS
    ],
    "mealie without the flag": [{"note": it, "food": None, "unit": None, "quantity": 1.0} for it in ITEMS],
    "parsed": [{"is_header": True, "note": "Base", "amount": 0}, *PARSED],
    "prefixed": [
        {"Ingredient_ID": 1, "Ingredient_Name": "lentils", "Qty": 200, "UnitName": "g"},
        {"Ingredient_ID": 2, "Ingredient_Name": "leeks", "Qty": 2},
    ],
    "amount beside a text": [{"quantity": "200 g", "text": "lentils"}, {"quantity": 2, "text": "leeks"}],
    "amount as an object": [
        {"ingredient": {"name": "lentils"}, "amount": {"metric": {"value": 200, "unit": "g"}}},
        {"ingredient": {"name": "leeks"}, "amount": {"value": 2}},
    ],
    "unknown key": [{"uuid": "a1", "zutat": it} for it in ITEMS],
    "groups": [
        {"name": "Base", "Ingredients": [{"RAW_TEXT": it} for it in ITEMS]},
        {"name": "x", "items": []},
    ],
    "columns": {"name": ["lentils", "leeks"], "quantity": ["200 g", "2"]},
    "nextcloud": ["## Base", *ITEMS],
    "paprika": "\n".join(ITEMS),
    "joined": ["\r\n".join(ITEMS)],
    "joined markup": ["<br/>".join(ITEMS)],
    "numpy": "['200 g lentils'\n '2 leeks']",
}
INSTRUCTIONS = {
    "tasty": [
        {"id": 7 + n, "position": n, "display_text": it, "start_time": 9} for n, it in enumerate(STEPS)
    ],
    "out of order": [{"order": 10, "Text": SIMMER}, {"order": 9, "Text": RINSE}],
    "numbered": [{"step": f"Step {n}", "description": it} for n, it in enumerate(STEPS)],
    "unknown key": [{"stepId": "a b", "oven": "on", "imageUrl": "a b.png", "wording": it} for it in STEPS],
    "sections": [{"@type": "HowToSection", "name": "All", "ITEMLISTELEMENT": [{"TEXT": it} for it in STEPS]}],
    "headings": [{"title": "First of all", "text": ""}, {"isSection": True, "step": "Then this"}, *STEPS],
    "names alone": [{"@type": "HowToStep", "name": it, "text": ""} for it in STEPS],
    "by heading": {"Preparation": [RINSE], "Method": [SIMMER]},
    "by number": {"step1": RINSE, "step2": SIMMER},
    "markup": f"<ol><li>{RINSE}</li><li>{SIMMER}</li></ol>",
}
RECORDS = {
    **{
        f"ingredients: {k}": {"name": TITLE, "ingredients": v, "steps": STEPS} for k, v in INGREDIENTS.items()
    },
    **{f"steps: {k}": {"name": TITLE, "ingredients": ITEMS, "steps": v} for k, v in INSTRUCTIONS.items()},
    "tandoor": {
        "name": TITLE,
        "keywords": [{"name": "quick"}],
        "steps": [
            {"name": "", "instruction": step, "ingredients": [item], "order": 0, "time": 5}
            for step, item in zip(STEPS, PARSED, strict=True)
        ],
    },
    "tasty": {
        "name": TITLE,
        "instructions": INSTRUCTIONS["tasty"],
        "sections": [
            {"name": None, "components": [{"raw_text": ITEMS[0], "ingredient": {"name": "lentil"}}]},
            {
                "components": [
                    {"raw_text": "n/a", "ingredient": {"name": "leeks"}, "measurements": [{"quantity": "2"}]}
                ]
            },
        ],
    },
    "spoonacular": {
        "title": TITLE,
        "extendedIngredients": [{"id": 1, "name": "food", "amount": 3, "original": it} for it in ITEMS],
        "instructions": None,
        "analyzedInstructions": [
            {"name": "", "steps": [{"step": it, "ingredients": [{"id": 1, "name": "food"}]} for it in STEPS]}
        ],
    },
    "themealdb": {
        "meals": [
            {"idMeal": "1", "strMeal": TITLE, "strInstructions": "\r\n".join(STEPS)}
            | {
                "strIngredient1": "lentils",
                "strIngredient2": "leeks",
                "strIngredient3": "",
                "strIngredient4": None,
            }
            | {"strMeasure1": "200 g", "strMeasure2": "2", "strMeasure3": " ", "strMeasure4": None}
        ]
    },
    "empty keys first": {"title": "", "name": TITLE, "ingredients": [""], "instructions": [], "method": STEPS}
    | {"ingredientList": ITEMS},
    "counts first": {"title": TITLE, "ingredients": 2, "ingredient_list": ITEMS, "steps": 2, "method": STEPS},
    "title outside": {"title": TITLE, "recipe": {"ingredients": ITEMS, "directions": STEPS}},
    "title inside": {"author": {"name": "A"}, "meta": {"title": TITLE}, "ingredients": ITEMS, "steps": STEPS},
    "parts": {
        "name": TITLE,
        "parts": [
            {"name": "Part", "ingredients": [a], "steps": [b]} for a, b in zip(ITEMS, STEPS, strict=True)
        ],
    },
    "the text is the recipe": {"Title": TITLE, "Ingredients": ITEMS, "Recipe": STEPS, "Story": "I ate it."},
}


@pytest.mark.parametrize("shape", RECORDS)
def test_the_text_is_taken_from_the_field_that_holds_it(tmp_path, shape):
    recipes, skipped = read(tmp_path, json.dumps(RECORDS[shape]), strict=True)
    assert (recipes, skipped.suspects) == ([BOWL], {})


MICRODATA = f"""<div itemscope itemtype="https://schema.org/Recipe">
<p itemprop="author" itemscope itemtype="https://schema.org/Person"><b itemprop="name">A cook</b></p>
<h1 itemprop="name">Lentil
  Bowl</h1>
<ul><li itemprop="recipeIngredient"><b>200</b>
  g lentils</li><meta itemprop="recipeIngredient" content="2 leeks"></ul>
<div itemprop="recipeInstructions"><h2>Method</h2><p>{RINSE}<script>ad()</script></p></div>
<div itemprop="recipeInstructions" itemscope itemtype="https://schema.org/HowToStep">
<i itemprop="position">2</i><p itemprop="text">{SIMMER}</p></div></div>"""
CELLS = f'{TITLE},{"|".join(ITEMS)},"{BOWL.instructions}"'
FILES = {
    "microdata": MICRODATA,
    "microdata beside a stub": '<script type="application/ld+json">{"@type": "Recipe"}</script>' + MICRODATA,
    "front matter": f"---\nTitle: {TITLE}\nid: 1\ningredients: {ITEMS}\ndirections: {STEPS}\n---\nHi",
    "front matter from a web page": f"---\ntitle:\xa0{TITLE}\ningredients: {ITEMS}\nsteps: {STEPS}\n---",
    "a column called recipe": f"Title,Ingredients,Recipe,Notes\n{CELLS},We all liked this one.\n",
    "one column of prose": f"id,url,Title,Ingredients,Zubereitung,Course\n1,a/b,{CELLS},Main dish\n",
    "a description alone": f"Name,Ingredients,Description\n{CELLS}\n",
    "numbered columns": "name,amount1,ingredient1,amount2,ingredient2,step1,step2\n"
    f"{TITLE},200 g,lentils,2,leeks,{RINSE},{SIMMER}\n",
}


@pytest.mark.parametrize("shape", FILES)
def test_pages_and_tables(tmp_path, shape):
    assert read(tmp_path, FILES[shape], strict=True)[0] == [BOWL]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            f"title,ingredients,a,b\n{CELLS},Serve it hot.\n",
            "several columns could be the instructions. Found 'a', 'b'",
        ),
        ("title,ingredients,url,rating\nPie,figs,https://a.example/pie,5\n", "no column of instructions"),
    ],
)
def test_the_text_column_is_not_guessed(tmp_path, content, message):
    with pytest.raises(UserError, match=f"{message}.*--instructions-column"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("change", "doubt", "instructions"),
    [
        ({"ingredients": []}, "no ingredients", STEPS),
        ({"ingredients": ["1", "1/2", "½"]}, "ingredients that are only numbers", STEPS),
        ({"steps": [17, 18]}, "instructions that are only numbers", ["17", "18"]),
        (
            {"steps": [" ".join(STEPS), *STEPS]},
            TWICE,
            STEPS,
        ),
        ({"steps": [*STEPS, "".join(STEPS)]}, TWICE, STEPS),
        (
            {"steps": [*STEPS, "Eat.", *STEPS]},
            "a text with most of its sentences there twice",
            [*STEPS, "Eat.", *STEPS],
        ),
        ({"steps": [RINSE, RINSE, SIMMER, SIMMER]}, TWICE, STEPS),
        ({"steps": [" ".join(STEPS), "Base", *STEPS]}, TWICE, ["Base", *STEPS]),
        ({"steps": [*STEPS, RINSE]}, None, [*STEPS, RINSE]),
    ],
)
def test_a_record_that_looks_wrong_is_kept_and_counted(tmp_path, change, doubt, instructions):
    record = {"title": TITLE, "ingredients": ITEMS, "steps": STEPS, **change}
    (recipe,), skipped = read(tmp_path, json.dumps(record), strict=True)
    assert recipe.instructions.split("\n") == instructions
    assert skipped.summaries() == [f"suspect 1: {doubt} ({tmp_path}/input, line 1)"] * bool(doubt)


def test_parquet(tmp_path, monkeypatch):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    row = {
        "Name": TITLE,
        "ingredients": PARSED[:1] + [PARSED[1] | {"amount": "2"}],
        "Recipe": STEPS,
        "photo": b"\0",
    }
    parquet.write_table(pyarrow.Table.from_pylist([row] * 300), tmp_path / "rows")
    content = (tmp_path / "rows").read_bytes()
    assert read(tmp_path, content, strict=True)[0] == [BOWL] * 300
    assert json.loads(next(parquet_lines(io.BytesIO(content), "rows"))) == row | {"photo": None}
    with pytest.raises(UserError, match="input: is a damaged Parquet file"):
        read(tmp_path, content[:-20])
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(UserError, match="pip install pyarrow"):
        read(tmp_path, content)


def test_a_page_is_read_in_the_encoding_that_it_declares(tmp_path, caplog):
    page = '<meta charset="windows-1251">' + MICRODATA.replace("Lentil\n  Bowl", "Щи")
    assert read(tmp_path, page.encode("cp1251"))[0][0].title == "Щи"
    assert "reading it as cp1251" in caplog.text
