"""The particular ways of MealMaster, MasterCook, Kiddon's corpus and Food.com."""

import pytest

from fairseq_coherence.recipes.recipe import Recipe
from tests.recipe_files import LAYOUTS, RECIPES, read, written

FIRST, SECOND, THIRD = RECIPES
MAIL = "From cook@example.com Mon Jan  1 1996\nSubject: Title: more\n\nEnjoy! \x01\x02\n"

MEALMASTER = """\
---------- Recipe via Meal-Master (tm) v8.02

      Title: Bean Pot
 Categories: Stews
   Servings:  4

      2 c  Beans, soaked overnight             1 ts Salt
           -and drained                    1-1/2 tb Oil

-----------------------------------TOPPING-----------------------------------
           GARNISH:
      1    Lime

  Simmer the beans
  for an hour.
      2    more hours do no harm.

MMMMM---------------------------SAUCE--------------------------------
    1/2 c  Yoghurt

  Stir.

-----
"""


def test_mealmaster_columns_continuations_and_sections(tmp_path):
    ingredients = ("2 c Beans, soaked overnight and drained", "1 ts Salt", "1-1/2 tb Oil", "1 Lime")
    steps = "Simmer the beans for an hour. 2    more hours do no harm.\nStir."
    assert read(tmp_path, MEALMASTER)[0] == [Recipe("Bean Pot", (*ingredients, "1/2 c Yoghurt"), steps)]


def test_an_archive_may_mix_programs_code_pages_and_mail(tmp_path):
    mealmaster, mxp = LAYOUTS["mealmaster"][1], LAYOUTS["mxp"][1]
    parts = [
        mealmaster(FIRST).encode("cp437"),
        mxp(FIRST).encode("cp1252") + b"\x1a",
        mealmaster(SECOND).removesuffix("MMMMM\n").encode(),
        mealmaster(FIRST).partition("\n")[2].encode(),
    ]
    assert read(tmp_path, MAIL.encode().join(parts), strict=True)[0] == [FIRST, FIRST, SECOND, FIRST]


@pytest.mark.parametrize("layout", ["mxp", "mx2"])
def test_mastercook_joins_continued_ingredients_and_drops_headings(tmp_path, layout):
    recipe = Recipe("Salad", ("  DRESSING:", "1 c lime juice or", "  lemon juice", "  salt"), "Toss.")
    assert read(tmp_path, written(layout, [recipe]))[0][0].ingredients == (
        "1 c lime juice or lemon juice",
        "salt",
    )


@pytest.mark.parametrize("definition", ['"expanded"', 'SYSTEM "secret.txt"'])
def test_xml_entities_are_not_expanded(tmp_path, monkeypatch, definition):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret.txt").write_text("expanded")
    record = '<RcpE name="a"><DirS><DirT>&e;</DirT></DirS></RcpE>'
    content = written("mx2", [record, SECOND]).replace(
        "<mx2>", f"<!DOCTYPE mx2 [<!ENTITY e {definition}>]><mx2>"
    )
    recipes, skipped = read(tmp_path, content)
    assert (recipes, skipped.counts) == ([SECOND], {"an XML entity, which is never expanded": 1})


def test_mx2_takes_a_bare_ampersand_and_refuses_deep_nesting(tmp_path):
    deep = '<RcpE name="a"><DirT>' + "<b>" * 50_000 + "Stir." + "</b>" * 50_000 + "</DirT></RcpE>"
    recipes, skipped = read(tmp_path, written("mx2", [deep, SECOND]).replace("&amp;", "&"))
    assert (recipes, skipped.counts) == ([SECOND], {"nested deeper than the limit of 64 levels": 1})


def test_kiddon_brackets_triples_and_letter_case(tmp_path):
    content = (
        "title: lasagne\ncategories: pasta\nservings: 4\ningredients: pasta\tcheese -lrb- grated -rrb-\n"
        "layer them .\n0_0_1 1_-1_0 0_0_0\nend with cheese .\nEND\n"
        "TITLE: toast\nINGREDIENTS: bread\ntoast it .\n"
    )
    assert read(tmp_path, content, strict=True)[0] == [
        Recipe("lasagne", ("pasta", "cheese ( grated )"), "layer them .\nend with cheese ."),
        Recipe("toast", ("bread",), "toast it ."),
    ]


def test_foodcom_steps_that_were_cut_at_an_abbreviation_are_joined(tmp_path):
    content = "name,steps,ingredients\nfish,\"['grill 6 min', ', turning once', 'serve']\",['fish']\n"
    assert read(tmp_path, content)[0][0].instructions == "grill 6 min , turning once\nserve"


def test_a_list_in_a_cell_is_never_run(tmp_path):
    row = f"a,\"['b', open('{tmp_path}/ran', 'w')]\",[]\n"
    recipes, skipped = read(tmp_path, written("foodcom", [row, THIRD]))
    assert (recipes, skipped.counts) == ([THIRD], {"a broken list inside a field": 1})
    assert not (tmp_path / "ran").exists()


def test_a_table_without_ingredients_draws_a_warning(tmp_path, caplog):
    assert read(tmp_path, "title,stuff,steps\nIce,water,Freeze some water.\n")[0] == [THIRD]
    assert "--ingredients-column" in caplog.text
