"""Synthetic recipes from a small grammar, for the tests and the demo's trees. Do not cook from them.

`python -m fairseq_coherence.recipes.synthetic N` prints N of them as JSON Lines.

A step has several wordings (between bars) and may be optional (a leading `?`). Steps such as seasoning,
draining and chilling recur at different points in different dishes, so their order has to be learned.
"""

import argparse
import json
import random
import re
from collections.abc import Iterator

from fairseq_coherence.recipes.recipe import Recipe

PANTRY = {
    "vegetable": "carrots leeks mushrooms peppers parsnips turnips courgettes tomatoes",
    "green": "spinach kale chard cabbage",
    "meat": "chicken pork beef lamb turkey",
    "fruit": "apples pears plums peaches cherries",
    "herb": "parsley thyme basil dill",
    "spice": "cinnamon ginger nutmeg",
    "nut": "walnuts almonds pecans",
    "fat": "butter oil",
    "cheese": "cheddar feta parmesan",
    "grain": "rice barley noodles",
}
AMOUNTS = ("1 cup", "2 cups", "1.5 cups", "8 oz.", "1 lb.")
SPOONFULS = ("1 tsp.", "2 tbsp.", "1 tbsp.")
BY_THE_SPOON = {"herb", "spice", "fat", "vinegar", "honey"}

SEASON = "Season with salt and pepper.|Add salt to taste."
PREHEAT = "Preheat the oven to 350 deg. F.|Heat the oven to 375 deg. F."
CHOP = "Wash and chop the {vegetable}.|Peel and slice the {vegetable}."
HEAT = "Heat the {fat} in a large pan.|Warm the {fat} over medium heat."
GARNISH = "Sprinkle with the {herb}.|Garnish with the {herb}."
SERVE_HOT = "Serve hot.|Serve at once."
CHILL = "Cover and chill for 1 hour.|Refrigerate until cold."

# A title, the staples, and the steps.
DISHES = [
    (
        "{vegetable} and {green} soup",
        ["stock"],
        [
            CHOP,
            HEAT,
            "Fry the {vegetable} until soft.|Cook the {vegetable} for 5 minutes.",
            "Pour in the stock and bring to a boil.",
            "Add the {green} and simmer for 20 minutes.|Stir in the {green}, cover and simmer.",
            "?Blend until smooth.",
            SEASON,
            "?" + GARNISH,
            "Ladle into bowls.|" + SERVE_HOT,
        ],
    ),
    (
        "{spice} cake with {fruit}",
        ["flour", "sugar", "eggs"],
        [
            PREHEAT,
            "?Grease a cake tin.",
            "Beat the {fat} with the sugar.|Cream the {fat} and sugar until light.",
            "Whisk in the eggs.|Add the eggs and mix well.",
            "Sift in the flour and {spice}.",
            "Fold in the {fruit}.|Stir in the {fruit}.",
            "Pour the batter into the tin.",
            "Bake for 40 minutes.|Bake until golden.",
            "Cool on a rack.|Let cool before slicing.",
        ],
    ),
    (
        "roast {meat} with {vegetable}",
        [],
        [
            "Rub the {meat} with the {fat} and {herb}.",
            SEASON,
            "?" + CHILL,
            PREHEAT,
            CHOP,
            "Arrange the {meat} and {vegetable} in a dish.",
            "Roast for 1 hour.|Bake until golden.",
            "Rest for 10 minutes, then carve.",
            "?" + SERVE_HOT,
        ],
    ),
    (
        "{grain} salad with {cheese}",
        ["vinegar"],
        [
            "Boil the {grain} until tender.|Cook the {grain} in salted water.",
            "Drain and let cool.|Drain and rinse.",
            CHOP,
            "Whisk the vinegar with the {herb}.",
            "?" + SEASON,
            "Toss the {grain} and {vegetable} with the dressing.",
            "Crumble the {cheese} on top.",
            CHILL,
        ],
    ),
    (
        "fried {meat} with {grain}",
        [],
        [
            "Cut the {meat} into strips.|Slice the {meat} thinly.",
            HEAT,
            "Brown the {meat} on all sides.|Fry the {meat} for 5 minutes.",
            "Add the {green} and stir until wilted.",
            "Boil the {grain} until tender.|Cook the {grain} in salted water.",
            "?Drain and rinse.",
            "Spoon the {meat} over the {grain}.",
            "?" + GARNISH,
            SERVE_HOT,
        ],
    ),
    (
        "baked {vegetable} with {cheese}",
        ["flour", "milk"],
        [
            CHOP,
            "Boil the {vegetable} until tender.|Steam the {vegetable} for 10 minutes.",
            "?Drain and let cool.",
            HEAT,
            "Whisk in the flour and milk until thick.",
            SEASON,
            "Pour the sauce over the {vegetable}.",
            "Grate the {cheese} on top.",
            "Bake for 25 minutes.|Bake until golden.",
        ],
    ),
    (
        "poached {fruit} with {nut}",
        ["honey"],
        [
            "Peel and halve the {fruit}.|Wash and slice the {fruit}.",
            "Bring the honey, {spice} and some water to a boil.",
            "Add the {fruit} and simmer for 20 minutes.",
            "?Drain and let cool.",
            CHILL,
            "Toast and chop the {nut}.",
            "Sprinkle with the {nut}.|Scatter the {nut} on top.",
            "?Serve cold.",
        ],
    ),
]


def synthetic_recipes(count: int, seed: int = 1) -> Iterator[Recipe]:
    draw = random.Random(seed)
    for _ in range(count):
        title, staples, steps = draw.choice(DISHES)
        taken = [step.lstrip("?") for step in steps if not step.startswith("?") or draw.random() < 0.6]
        text = " ".join(draw.choice(step.split("|")) for step in taken)
        chosen = {
            kind: draw.choice(PANTRY[kind].split()) for kind in dict.fromkeys(re.findall(r"{(\w+)}", text))
        }
        ingredients = tuple(
            f"{draw.choice(SPOONFULS if kind in BY_THE_SPOON else AMOUNTS)} {chosen.get(kind, kind)}"
            for kind in [*chosen, *staples]
        )
        yield Recipe(title.format(**chosen).capitalize(), ingredients, text.format(**chosen))


def main() -> None:
    parser = argparse.ArgumentParser(description="Print synthetic recipes as JSON Lines.")
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    for recipe in synthetic_recipes(args.count, args.seed):
        print(json.dumps({**recipe.to_json(), "source": "synthetic"}))


if __name__ == "__main__":
    main()
