import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_coherence.text.listed_source import flatten, ingredients_of, parse_typed
from fairseq_coherence.text.recipe_cleaning import tokenize
from fairseq_coherence.text.sentences import split_sentences


@pytest.mark.parametrize(
    ("raw", "clean"),
    [
        ("Add 1.5 cups flour and .5 oz. salt.", "add 1.5 cups flour and .5 oz salt ."),
        ("Bake at 350 deg. F. for 10 min. Serve.", "bake at 350 deg f for 10 min . serve ."),
        ("Heat to 350 deg. F. Grease a pan.", "heat to 350 deg f . grease a pan ."),
        ("BAKE AT 350 F. FOR 1 HR. SERVE HOT", "bake at 350 f for 1 hr . serve hot"),
        ("Melt 2 tbsp. butter and 1 Tbsp. Crisco.", "melt 2 tbsp butter and 1 tbsp crisco ."),
        ("Reserve 2 tbsp. Add 2 c. Milk.", "reserve 2 tbsp . add 2 c milk ."),
        ("Heat to 175°C. Grease a 9-in. pan.", "heat to 175 degrees c . grease a 9 - in pan ."),
        ("Stir it in. Cool approx. 1 hr.", "stir it in . cool approx 1 hr ."),
        ("1. Mix 1½ cups. 2. Serves 4. Enjoy!!", "mix 1 1/2 cups . serves 4 . enjoy !"),
        ("(Can be made ahead.) Chill...then eat.Done", "( can be made ahead ) . chill . then eat . done"),
        ("Don’t over-mix salt &amp; crème\u00a0fraîche", "don't over-mix salt & crème fraîche"),
        ("Mix the\r\nflour.\r\nBake\nCool.", "mix the flour . bake . cool ."),
        ("mix the flour\nbake", "mix the flour . bake"),
        ("chop it\nadd 1 tsp. salt\nfry 5 min.\nserve", "chop it . add 1 tsp salt . fry 5 min . serve"),
        ("chop it. add the\nsalt.", "chop it . add the salt ."),
        ("Makes approx. 24. Store cold.", "makes approx 24 . store cold ."),
        ("See www.example.com/pie. Add <unk> .", "see www.example.com/pie . add <unk> ."),
        ("1.Mix well. 2.Bake. 3. cool it.", "mix well . bake . cool it ."),
        ("Step 1 Mix\nStep 2 Bake as in step 1 above.", "mix . bake as in step 1 above ."),
        ("Reserve 1 tsp. Whisk the rest.", "reserve 1 tsp . whisk the rest ."),
        ("fry 10 min. remove after 2 min. or so.", "fry 10 min . remove after 2 min or so ."),
        ("Add 2 c. cut beans.", "add 2 c cut beans ."),
        ("Above 6,000 feet use 1,2 or 3.", "above 6,000 feet use 1 , 2 or 3 ."),
        (
            "Open a No. 10 can. Use tip no. 4. Say no. Eat.",
            "open a no 10 can . use tip no 4 . say no . eat .",
        ),
        (" \n ", ""),
    ],
)
def test_cleaning(raw, clean):
    assert " ".join(tokenize(raw)) == clean


PIECES = [
    *"1 2 . . ! ( ) \" - ' / ½ ° é İ & ; <unk> F c tbsp deg min Add in e.g www.a.b".split(),
    *", 000 no Step add".split(),
    " ",
    " ",
    "\n",
]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join) | st.text(max_size=20))
def test_cleaning_clean_text_changes_nothing(text):
    tokens = tokenize(text)
    assert " ".join(tokens).split() == tokens == tokenize(" ".join(tokens))


def test_cleaning_real_recipes_twice_changes_nothing(shared_data):
    with open(shared_data / "recipes/valid.jsonl", encoding="utf-8") as file:
        for line in itertools.islice(file, 500):
            tokens = tokenize(json.loads(line)["instructions"])
            assert tokenize(" ".join(tokens)) == tokens


def test_typed_input_is_cleaned_as_the_corpus_is():
    source = flatten("Wine Sauerkraut", ["2 tbsp. butter", "", "Dry white wine"])
    assert " ".join(source) == "wine sauerkraut | 2 tbsp butter ; dry white wine"
    assert parse_typed("Wine Sauerkraut|2 tbsp. butter;; Dry white wine;") == source
    assert ingredients_of(" ".join(flatten("a | b", ["salt; fine", "rice"]))) == ["salt , fine", "rice"]


def test_sentences():
    assert split_sentences("a . b c ! 1.5 ? d".split()) == [["a", "."], ["b", "c", "!"], ["1.5", "?"], ["d"]]
    assert split_sentences([]) == []
