"""The demo's synthetic recipes, in which order matters. Do not cook from them.

`python -m fairseq_coherence.recipes.demo_corpus N` prints N of them as JSON Lines.

Each ingredient brings a step of its own, at the stage where that kind of food belongs in the dish. A recipe
draws its own set of ingredients and lists them in random order, so a model has to learn the order of the
stages and keep track of what it has used.
"""

import argparse
import json
import random
import re
from collections.abc import Iterator

from fairseq_coherence.recipes.recipe import Recipe

PANTRY = {
    "fat": "butter oil ghee lard",
    "onion": "onions shallots leeks scallions",
    "meat": "chicken pork beef lamb turkey duck",
    "root": "carrots parsnips turnips potatoes beets squash",
    "vegetable": "peppers mushrooms courgettes broccoli asparagus aubergines",
    "spice": "cumin paprika turmeric coriander saffron",
    "wine": "wine cider sherry beer",
    "liquid": "stock broth passata",
    "pulse": "lentils chickpeas beans peas",
    "green": "spinach kale chard cabbage watercress",
    "cream": "cream yoghurt buttermilk",
    "cheese": "cheddar feta parmesan gouda mozzarella",
    "herb": "parsley thyme basil dill chives mint",
    "grain": "rice barley noodles couscous quinoa",
    "sauce": "miso hoisin tamari harissa",
    "nut": "walnuts almonds pecans hazelnuts cashews",
    "fruit": "apples pears plums peaches cherries figs",
    "sugar": "sugar honey treacle syrup",
    "scent": "cinnamon ginger nutmeg vanilla cardamom",
    "flour": "flour semolina cornmeal",
    "topping": "chocolate jam caramel icing",
    "acid": "vinegar lemon lime",
}
OPTIONAL_SHARE = 0.55

# A title, and the steps in order. A step has several wordings (between bars) and may be optional (`?`).
DISHES = {
    "{meat} stew": """
        Heat the {fat} in a heavy pot.|Melt the {fat} in a large pot.
        Brown the {meat} on all sides.|Sear the {meat} until browned.
        ?Add the {onion} and fry until soft.|Soften the {onion} in the pot.
        ?Stir in the {spice}.|Toast the {spice} for a minute.
        ?Deglaze with the {wine}.|Splash in the {wine} and reduce.
        Pour in the {liquid} and bring to a boil.
        ?Add the {root} and simmer for an hour.|Simmer with the {root} until tender.
        ?Wilt the {green} in the stew.
        ?Take off the heat and stir in the {cream}.
        ?Garnish with the {herb}.|Sprinkle with the {herb}.
        Ladle into bowls.""",
    "soup of {root}": """
        Peel and dice the {root}.|Scrub and chop the {root}.
        ?Sweat the {onion} in a saucepan.
        ?Stir in the {spice}.|Toast the {spice} for a minute.
        Cover with the {liquid} and simmer.|Pour in the {liquid} and bring to a boil.
        ?Add the {pulse} and cook until tender.
        Blend until smooth.
        ?Swirl in the {cream}.|Take off the heat and stir in the {cream}.
        ?Sharpen with the {acid}.
        ?Scatter the {nut} on top.|Top with the {nut}.
        Ladle into bowls.""",
    "fried {meat} with {grain}": """
        Boil the {grain} and set aside.|Cook the {grain} and drain.
        Slice the {meat} thinly.|Cut the {meat} into strips.
        ?Marinate in the {sauce}.|Coat the strips with the {sauce}.
        Fry in the {fat} over high heat.
        ?Add the {vegetable} and toss for 3 minutes.
        ?Add the {green} and stir until wilted.
        Spoon over the {grain}.
        ?Scatter the {nut} on top.|Top with the {nut}.
        ?Garnish with the {herb}.|Sprinkle with the {herb}.
        Serve at once.""",
    "baked {vegetable}": """
        Heat the oven.
        ?Grease a dish with the {fat}.
        ?Line the dish with sliced {root}.
        Layer the {vegetable} in the dish.|Arrange the {vegetable} in the dish.
        ?Spread the {pulse} over them.
        ?Pour the {cream} over everything.
        ?Grate the {cheese} on top.|Cover with the {cheese}.
        Bake until golden.
        ?Garnish with the {herb}.|Sprinkle with the {herb}.
        Serve hot.""",
    "cake with {fruit}": """
        Heat the oven.
        ?Grease a tin with the {fat}.
        Beat the eggs with the {sugar}.|Whisk the eggs and {sugar} until light.
        ?Mix in the {cream}.
        ?Add a pinch of {scent}.|Flavour with the {scent}.
        Sift in the {flour}.
        Fold in the {fruit}.|Stir in the {fruit}.
        ?Scatter the {nut} on top.|Top with the {nut}.
        Bake until golden.
        Cool on a rack.
        ?Spread with the {topping}.|Drizzle with the {topping}.""",
    "cold {grain}": """
        Boil the {grain} until tender.|Cook the {grain} and drain.
        Leave to cool.
        ?Grill the {vegetable} and add them.
        ?Mix in the {pulse}.|Rinse and add the {pulse}.
        ?Fold in the {fruit}.|Stir in the {fruit}.
        Dress with the {acid}.|Toss with the {acid}.
        ?Crumble the {cheese} on top.
        ?Garnish with the {herb}.|Sprinkle with the {herb}.
        Chill before serving.""",
}


def demo_recipes(count: int, seed: int = 1) -> Iterator[Recipe]:
    draw = random.Random(seed)
    for _ in range(count):
        title, steps = draw.choice(list(DISHES.items()))
        taken = [it for it in steps.split("\n")[1:] if "?" not in it or draw.random() < OPTIONAL_SHARE]
        text = " ".join(draw.choice(step.lstrip(" ?").split("|")) for step in taken)
        kinds = dict.fromkeys(re.findall(r"{(\w+)}", text))
        foods = {kind: draw.choice(PANTRY[kind].split()) for kind in kinds}
        ingredients = [*foods.values(), *["eggs"] * ("eggs" in text)]
        draw.shuffle(ingredients)
        yield Recipe(title.format(**foods).capitalize(), tuple(ingredients), text.format(**foods))


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the demo's synthetic recipes as JSON Lines.")
    parser.add_argument("count", type=int)
    for recipe in demo_recipes(parser.parse_args().count):
        print(json.dumps({**recipe.to_json(), "source": "synthetic"}))


if __name__ == "__main__":
    main()
