import json
import math
import subprocess
import sys

import pytest
import sacrebleu

from tests.commands import coherence
from tests.metrics.outputs import generated

LEXICON = '{"melt": ["SHAPE", "TEMPERATURE"], "stir": ["COMPOSITION"], "bake": ["COOKEDNESS", "TEMPERATURE"]}'
GOLD = ["The cat sat on the mat.", "Dogs bark at night, don't they?", "It is raining again today."]
OURS = ["the cat sat on a mat.", "At night dogs bark, don't they?", ""]
FAST = "--only bleu,bp,chrf,ribes"


def scores(arguments):
    return coherence(f"evaluate {arguments} --json").json()["systems"][0]["scores"]


def test_recipe_scores_worked_by_hand(write):
    gold = ["melt butter . stirring well , bake .", "enjoy !"]
    write(out=generated(["stir . stir . baked .", "enjoy !"], gold), lexicon=[LEXICON])
    result = coherence("evaluate --hyp out --preset recipes --lexicon lexicon --json").json()
    found = result["systems"][0]["scores"]
    assert found["bleu1"] == pytest.approx(50 * (2 / 6 * math.exp(1 - 8 / 6) + 1))
    # stir stir bake, against melt stir bake. The second reference has no action.
    assert found["action_bleu1"] == pytest.approx(200 / 3)
    assert found["action_rouge_l"] == pytest.approx(200 / 3)
    assert found["state_bleu1"] == pytest.approx(75 * math.exp(1 - 5 / 4))
    assert found["repeated_sentences"] == 25 and found["length_ratio"] == 0.8
    assert result["counts"]["references_without_action"] == 1
    assert "lexicon:user-" in result["signature"] and "cider-df:refs" in result["signature"]


def test_the_gold_text_gets_full_marks_however_it_is_written(write):
    raw = ["Melt 2 tbsp. butter. Stir, add eggs, then bake.", "Chop onions. Fry, season and serve hot."]
    clean = [
        "melt 2 tbsp butter . stir , add eggs , then bake .",
        "chop onions . fry , season and serve hot .",
    ]
    recipes = [
        {"title": "Eggs", "ingredients": ["2 eggs", "butter", "1 cup milk", "salt"], "instructions": raw[0]},
        {"title": "Fry", "ingredients": ["1 leek"], "instructions": raw[1]},
    ]
    write(raw=raw, clean=clean, recipes=map(json.dumps, recipes))
    found = scores("--hyp clean --ref raw --recipes recipes --preset recipes")
    others = {"repeated_sentences": 0, "length_ratio": 1, "ingredient_coverage": 25, "extra_ingredients": 0.5}
    others |= {"order_f1": None, "inverted": None}  # so few words are all among the commonest
    assert found == pytest.approx(dict.fromkeys(found, 100) | others) and len(found) == 16


def test_cider_takes_its_frequencies_from_the_training_texts(write):
    write(hyp=["a b"], ref=["a c"], train=["b", "c", "a x", "a y"])
    assert scores("--hyp hyp --ref ref --preset recipes")["cider"] is None
    # Only unigrams match: idf(a) = log 2, idf(b) = idf(c) = 2 log 2.
    assert scores("--hyp hyp --ref ref --preset recipes --train train")["cider"] == pytest.approx(100 / 5 / 4)


@pytest.mark.parametrize(
    ("text", "reference", "cure"),
    [
        ("▁Two ▁men", "Two men", "--post-process sentencepiece"),
        ("Two men", "Two m@@ en", "--post-process subword_nmt"),
        ("Two men", "Two <<unk>>", "--ref"),
        ("Two men.", "Two men .", "give --ref as plain text"),
    ],
)
@pytest.mark.parametrize("command", ["evaluate", "report --output page.html"])
def test_a_score_that_is_known_to_be_wrong_is_not_printed(write, command, text, reference, cure):
    write(out=generated([text] * 2, [reference] * 2))
    result = coherence(f"{command} --hyp out --preset translation {FAST}")
    assert (result.code, result.out) == (2, "") and cure in result.err


@pytest.mark.parametrize("preset", ["reordering", "samples"])
def test_tokens_are_not_compared_with_plain_text(write, preset):
    write(tokens=["two men ."], plain=["two men."])
    for files in ("--hyp tokens --ref plain", "--hyp plain --ref tokens"):
        assert "scores would be wrong" in coherence(f"evaluate {files} --preset {preset}").err
        assert coherence(f"evaluate {files} --preset {preset} --tokenize 13a").code == 0


def test_tokenised_translations_are_scored_and_signed_as_such(write):
    ours, gold = ["it &apos;s a small dog , too ."], ["it &apos;s a small cat , too ."]
    write(out=generated(ours, gold))
    result = coherence(f"evaluate --hyp out --preset translation {FAST} --json").json()
    bleu = sacrebleu.corpus_bleu(ours, [gold], tokenize="none").score
    assert result["systems"][0]["scores"]["bleu"] == pytest.approx(bleu) and "tok:none" in result["signature"]


@pytest.mark.parametrize(
    "flags", ["recipes", "recipes --tokenize recipe", "reordering", f"translation {FAST}", "samples"]
)
def test_an_unknown_word_is_never_a_match(write, flags):
    write(out=generated(["<unk> <unk> <unk> <unk>", "b"], ["<unk> <unk> <unk> <unk>", "x"]))
    found = scores(f"--hyp out --preset {flags}")
    overlaps = {"bleu", "bleu1", "bleu4", "rouge_l", "cider", "chrf", "ribes", "f1", "exact_match"} & set(
        found
    )
    assert overlaps and all(found[name] == pytest.approx(0, abs=1e-6) for name in overlaps)


def test_reordering(write):
    ours, gold = ["a b c d e", "b a a", ""], ["a b c d e", "a b c", "x"]
    write(out=generated(ours, gold))
    bleu = sacrebleu.corpus_bleu(ours, [gold], tokenize="none").score
    expected = {"bleu": bleu, "f1": 100 * (1 + 2 / 3) / 3, "exact_match": 100 / 3}
    assert scores("--hyp out --preset reordering") == pytest.approx(expected)


@pytest.mark.parametrize("lowercase", [False, True])
def test_translation_equals_sacrebleu(write, lowercase):
    write(hyp=OURS, ref=GOLD)
    found = scores(f"--hyp hyp --ref ref --preset translation {FAST}" + " --lowercase" * lowercase)
    bleu = sacrebleu.corpus_bleu(OURS, [GOLD], lowercase=lowercase)
    chrf = sacrebleu.CHRF(lowercase=lowercase).corpus_score(OURS, [GOLD])
    assert [found["bleu"], found["bp"], found["chrf"]] == pytest.approx([bleu.score, bleu.bp, chrf.score])


def test_a_missing_extra_is_reported_with_its_install_command(write, monkeypatch):
    write(hyp=OURS, ref=GOLD)
    monkeypatch.setitem(sys.modules, "nltk", None)
    monkeypatch.setitem(sys.modules, "transformers", None)
    result = coherence("evaluate --hyp hyp --ref ref --preset translation --json")
    assert [name for name, score in result.json()["systems"][0]["scores"].items() if score is None] == [
        "meteor",
        "yisi",
    ]
    assert "pip install transformers" in result.json()["missing"]["yisi"] and "pip install nltk" in result.err
    assert "missing" in coherence("evaluate --hyp hyp --ref ref --preset translation").out


def test_samples(write):
    drawn, valid = ["a b c", "a b c", "b c d e e", "x"], ["a b c d e", "e e", "b c d e f g h"]
    trees = ["1-0 1-2", "0-1 1-2", "0-1 1-2 2-3 3-4", ""]
    write(out=generated(drawn, trees=trees), plain=drawn, valid=valid, train=["a  b c", "y"])
    bleu = sacrebleu.corpus_bleu(drawn, [[text] * 4 for text in valid], tokenize="none").score
    expected = {"novel": 50, "unique": 75, "bleu": bleu, "mean_length": 3, "mean_span": 4 / 3}
    assert scores("--hyp out --ref valid --train train --preset samples") == pytest.approx(expected)
    assert scores("--hyp plain --preset samples") == {
        "novel": None,
        "unique": 75,
        "bleu": None,
        "mean_length": 3,
    }


def test_systems_are_compared_with_the_first(write):
    gold = [f"w{n} a b c" for n in range(30)]
    worse = [text if n % 2 else "x" for n, text in enumerate(gold)]
    write(first=generated(worse, gold), same=worse, better=gold)
    arguments = "evaluate --hyp first --hyp same --hyp better --preset reordering --resamples 200"
    first, same, better = coherence(f"{arguments} --json").json()["systems"]
    assert first["differences"] == {}
    assert same["differences"]["bleu"] == {"delta": 0, "low": 0, "high": 0, "p": 1}
    gain = better["differences"]["exact_match"]
    assert 25 < gain["low"] < gain["delta"] == 50 < gain["high"] < 75 and gain["p"] < 0.02
    assert "+50.00 [+" in coherence(arguments).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--hyp two --ref three --preset recipes", "two has 2 hypotheses, but three has 3 references"),
        ("--hyp out --hyp three --preset recipes", "three has 3 hypotheses, but out has 2"),
        ("--hyp out --hyp other --preset recipes", "differ at T-1"),
        ("--hyp two --ref blank --preset recipes", "every reference is empty"),
        ("--hyp two --ref json --preset recipes", "json is JSON"),
        ("--hyp three --ref three --recipes json --preset recipes", "has 2 recipes, but there are 3"),
        ("--hyp out --preset reordering --lexicon two", "--lexicon does not apply"),
        ("--hyp out --preset recipes --only bleu", "--only bleu"),
        ("--hyp out --preset recipes --only extra_ingredients", "need --recipes"),
        ("--hyp out --preset recipes --cider-sigma 0", "--cider-sigma"),
        ("--hyp out --preset recipes --name a --name b", "2 --name for 1 --hyp"),
        ("--hyp cycle --preset samples", "A-0 is no tree"),
    ],
)
def test_mistakes_get_one_message(write, arguments, message):
    write(two="ab", three="abc", blank=["", ""], out=generated("ab", "ab"), other=generated("ab", "ax"))
    write(json=['{"title": "t", "ingredients": ["i"], "instructions": "s"}'] * 2)
    write(cycle=generated(["a b c"], trees=["0-1 1-0"]))
    result = coherence(f"evaluate {arguments}")
    assert result.code == 2 and message in result.err


def test_evaluating_imports_neither_torch_nor_fairseq(write):
    write(out=generated(["stir ."], ["stir ."]))
    script = (
        "import sys; from fairseq_coherence.cli.main import main;"
        "assert main('evaluate --hyp out --preset recipes'.split()) == 0;"
        "assert not {'torch', 'fairseq'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
