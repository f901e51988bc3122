import pytest

from fairseq_coherence.errors import UserError
from fairseq_coherence.recipes.lexicon import STATES, load_lexicon


def lexicon_from(folder, text, encoding="utf-8"):
    (folder / "lexicon").write_bytes(text.encode(encoding))
    return load_lexicon(folder / "lexicon")


def test_the_built_in_lexicon_uses_the_papers_six_states():
    states_of = load_lexicon().states_of
    assert len(states_of) >= 300 and all(states_of.values())
    assert {state for states in states_of.values() for state in states} == set(STATES)


def test_words_match_by_lemma():
    text = "Sautéed the chopped onions , stirring ; baking froze fries frosting deglazed stir-frying . butter"
    expected = ["saute", "chop", "stir", "bake", "freeze", "fry", "frost", "deglaze", "stir-fry"]
    assert load_lexicon().actions(text.split()) == expected


def test_nouns_that_look_inflected_are_no_actions():
    text = "string spring seed pies pines cups pates canes"
    assert load_lexicon().actions(text.split()) == []


def test_every_verb_is_found_from_its_participle():
    lexicon = load_lexicon()
    for verb in lexicon.states_of:
        assert lexicon.actions([verb + "ing"]) == [verb] or lexicon.actions([verb[:-1] + "ing"]) == [verb]
    assert lexicon.actions(["mixed", "mixes", "pureed", "dried", "cuts"]) == [
        "mix",
        "mix",
        "puree",
        "dry",
        "cut",
    ]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('{"sauté": ["TEMPERATURE", "COOKEDNESS"], "add": ["LOCATION"]}', "utf-8"),
        ('{\r\n"Sauté": ["cookedness", "Temperature"],\r\n"ADD": "location"}', "utf-16"),
        ("My verbs\n\nVerb;States\nsauté;temperature, cookedness\n;\nadd;LOCATION\n", "cp1252"),
        ('# mine\n```json\n{"saute": ["COOKEDNESS.", "TEMPERATURE"], "add": ["ＬOCATION"]}\n```', "utf-8"),
        ("action,state 1,state 2\nsaute,COOKEDNESS,TEMPERATURE\nadd,LOCATION,\n", "utf-8-sig"),
    ],
)
def test_a_lexicon_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    lexicon = lexicon_from(tmp_path, text, encoding)
    assert lexicon.state_changes(lexicon.actions(["sautéing", "adds"])) == [
        "COOKEDNESS",
        "TEMPERATURE",
        "LOCATION",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": ["SHAPE"],\n}', "line [12]: broken JSON"),
        ('{"cut": ["SHAPE"]}\n{"mix": []}', "more text after"),
        ("{}", "has no verbs"),
        ('["bake"]', "expected a JSON object"),
        ("[" * 100_000, "expected a JSON object|broken JSON"),
        ('{"bake": [1]}', "'bake' are not a list of names"),
        ('{"bake": {}}', "'bake' are not a list of names"),
        ('{"cut": ["SHAPE"], "Cut": []}', "listed twice"),
        ('{"stir fry": []}', "not one word"),
        ("word,kind\nbake,x\n", "unknown columns"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_lexicon_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        lexicon_from(tmp_path, text)
