import pytest

from fairseq_coherence.metrics.ingredients import extra_ingredients, ingredient_coverage
from fairseq_coherence.text.recipe_cleaning import tokenize


@pytest.mark.parametrize(
    ("ingredients", "text", "expected"),
    [
        (["2 large Tomatoes, diced", "1 tsp salt"], "add the tomato", 0.5),
        (["1 (8 oz) package cream cheese, softened"], "add 1 large package , softened", 0),
        (["2 skinless, boneless chicken breasts", "1 cup chicken broth"], "brown the chicken", 0.5),
        (["3 cloves garlic", "1/4 cup grated Parmesan cheese"], "add garlic and parmesan", 1),
        (["2 jalapeños", "1 cup berries", "4 bay leaves", "3 peaches"], "jalapeno berry leaf peach", 1),
        (["1 tsp baking powder", "oil for frying"], "use a baking dish for frying", 0),
        (["For the sauce:", "", "2 cups gochujang"], "add gochujang", 1),
        (["salt", "salt", "sugar"], "salt salt salt", 0.5),
        (["1 cup <unk>", "rice"], "<unk>", 0),
        (["rice"], "", 0),
        ([], "stir", 1),
    ],
)
def test_coverage_is_the_same_on_raw_and_on_cleaned_lists(ingredients, text, expected):
    cleaned = [" ".join(tokenize(line)) for line in ingredients]
    assert (
        ingredient_coverage(ingredients, text.split())
        == ingredient_coverage(cleaned, text.split())
        == expected
    )


def test_extra_ingredients_are_distinct_foods_that_nothing_licenses():
    words = tokenize("Boil the pasta in water. Add cheese, eggs, an egg, bacon and nuts.")
    assert extra_ingredients(["spaghetti", "cheddar"], words, title="Bacon bake") == ["egg", "nut"]
