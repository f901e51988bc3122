"""Three synthetic recipes, written out in every format that the readers know."""

import csv
import io
import json
from xml.sax.saxutils import escape, quoteattr

from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.recipes.reading import ReadOptions, read_recipes
from fairseq_coherence.recipes.recipe import Recipe

RECIPES = [
    Recipe("Crème Brûlée", ("2 c cream", "4 ea yolks, beaten"), "Whisk it all.\nBake at 325°F."),
    Recipe("Mac & Cheese", ("1 lb macaroni", "2 c cheddar"), 'Boil the pasta.\nSpread in a 9" dish; bake.'),
    Recipe("Ice", (), "Freeze some water."),
]


def _steps(recipe):
    return recipe.instructions.split("\n")


def _parts(recipe):
    return [item.split(" ", 2) for item in recipe.ingredients]


def _mealmaster(recipe):
    return "\n".join(
        ["MMMMM----- Recipe via Meal-Master (tm) v8.05", "", f"      Title: {recipe.title}"]
        + [" Categories: Tests", "      Yield: 2 servings", ""]
        + [f"{amount:>7} {unit:2} {name}" for amount, unit, name in _parts(recipe)]
        + [f"\n  {step}" for step in _steps(recipe)]
        + ["", "MMMMM", ""]
    )


def _mxp(recipe):
    return "\n".join(
        ["* Exported from MasterCook *", "", recipe.title.center(70), "", "Recipe By     :"]
        + ["Serving Size  : 2     Preparation Time :0:00", "Categories    : Tests", ""]
        + ["  Amount  Measure       Ingredient -- Preparation Method", f"{'-' * 8}  {'-' * 12}  {'-' * 32}"]
        + [f"{amount:>3}{unit:>19}  {name}" for amount, unit, name in _parts(recipe)]
        + [f"\n{step}" for step in _steps(recipe)]
        + ["", "Source:", '  "nowhere"', "", " " * 20 + "- " * 18, "", "Per Serving: 9 Calories", ""]
    )


def _mx2(recipe):
    rows = [
        f'<IngR name="{name}" unit="{unit}" qty="{amount}"></IngR>' for amount, unit, name in _parts(recipe)
    ]
    steps = [f"<DirT>\n{escape(step)}\n</DirT>" for step in _steps(recipe)]
    text = f"<RTxt><![CDATA[\n{_mxp(recipe)}]]></RTxt>"
    return "\n".join(
        [f"<RcpE name={quoteattr(recipe.title)}>", text, *rows, "<DirS>", *steps, "</DirS></RcpE>\n"]
    )


def _kiddon(recipe):
    head = [f"Title: {recipe.title}", "Categories: tests", "Servings: 2"]
    return "\n".join(
        [*head, "Ingredients: " + "\t".join(recipe.ingredients), *_steps(recipe), "END RECIPE\n"]
    )


def _json(recipe):
    return json.dumps(recipe.to_json(), ensure_ascii=False)


def _recipe1m(recipe):
    fields = {"ingredients": recipe.ingredients, "instructions": _steps(recipe)}
    lists = {key: [{"text": text} for text in texts] for key, texts in fields.items()}
    return json.dumps({**lists, "title": recipe.title}, indent=1) + ",\n"


def _script(recipe):
    steps = [
        {"@type": "HowToStep", "name": "Step", "text": f"<p>{escape(step)}</p>"} for step in _steps(recipe)
    ]
    node = {
        "@type": ["Recipe", "NewsArticle"],
        "name": escape(recipe.title),
        "recipeIngredient": recipe.ingredients,
        "recipeInstructions": [{"@type": "HowToSection", "name": "All", "itemListElement": steps}],
    }
    graph = {"@context": "https://schema.org", "@graph": [{"@type": "WebSite", "name": "Site"}, node]}
    return f"<script class=seo type='application/ld+json'>\n{json.dumps(graph)}\n</script>\n"


def _row(cells, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerow(cells)
    return text.getvalue()


def _r_vector(texts):
    return (
        f"c({', '.join(json.dumps(text, ensure_ascii=False) for text in texts)})" if texts else "character(0)"
    )


# What comes before the records, how one is written, and what comes after.
LAYOUTS = {
    "jsonl": ("", lambda r: _json(r) + "\n", ""),
    "array": ("[\n", lambda r: _json(r) + ",\n", "]\n"),
    "wrapper": ('{"name": "Book", "recipes": [\n', lambda r: _json(r) + ",\n", "]}\n"),
    "recipe1m": ("[\n", _recipe1m, "]\n"),
    "html": ("<!DOCTYPE html><html><script>var a = {b: 1};</script>\n", _script, "<p>Hello</p></html>\n"),
    "recipenlg": (
        ",title,ingredients,directions,NER\n",
        lambda r: _row([0, r.title, json.dumps(r.ingredients), json.dumps(_steps(r)), "[]"]),
        "",
    ),
    "foodcom": ("name,steps,ingredients\n", lambda r: _row([r.title, _steps(r), list(r.ingredients)]), ""),
    "r": (
        "Name,RecipeIngredientParts,RecipeInstructions\n",
        lambda r: _row([r.title, _r_vector(r.ingredients), _r_vector(_steps(r))]),
        "",
    ),
    "tsv": (
        "Recipe Name\tIngredients\tMethod\n",
        lambda r: _row([r.title, "\n".join(r.ingredients), r.instructions], "\t"),
        "",
    ),
    "mealmaster": ("From: cook@example.com\nSubject: recipes, at last\n\n", _mealmaster, "Bye.\n"),
    "mxp": ("", _mxp, ""),
    "mx2": ('<?xml version="1.0" standalone="yes" encoding="ISO-8859-1"?>\n<mx2>\n', _mx2, "</mx2>\n"),
    "kiddon": ("", _kiddon, ""),
}


def written(layout, records=RECIPES):
    """A string among `records` goes in as it is."""
    before, write, after = LAYOUTS[layout]
    return (
        before + "".join(record if isinstance(record, str) else write(record) for record in records) + after
    )


def read(folder, content, strict=False, **options):
    """The recipes of a file with this content, and what was skipped."""
    path = folder / "input"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    skipped = SkipLog(strict)
    return list(read_recipes([path], ReadOptions(**options), skipped)), skipped
