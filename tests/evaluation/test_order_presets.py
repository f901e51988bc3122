import pytest

from tests.commands import coherence
from tests.evaluation.test_presets import scores

# Nineteen words and the full stop are the twenty commonest tokens.
COMMON = " ".join(letter * 2 for letter in "abcdefghijklmnopqrs")
FILLER = f"{COMMON} {COMMON} {COMMON} ."


@pytest.mark.parametrize("preset", ["recipes", "documents"])
def test_order_scores_worked_by_hand(write, preset):
    write(ref=[FILLER, "wash leek . chop aa leek . fry 2 ."], hyp=[FILLER, "chop . wash 2 . fry rice ."])
    found = scores(f"--hyp hyp --ref ref --preset {preset}")
    # Each orders five pairs. Both put wash and chop before fry, and they differ on wash and chop.
    assert (found["order_f1"], found["inverted"]) == pytest.approx((40, 100 / 3))


def test_documents_have_no_cooking_scores_and_get_the_bootstrap(write):
    verbs = [(f"go{letter}", f"stop{letter}") for letter in "abcdefghijklmnopqrstuvwxyz"]
    gold = [FILLER, *(f"{first} . {second} ." for first, second in verbs)]
    write(gold=gold, backwards=[FILLER, *(f"{second} . {first} ." for first, second in verbs)])
    result = coherence("evaluate --hyp backwards gold --ref gold --preset documents --json").json()
    backwards, right = result["systems"]
    assert list(right["scores"]) == [
        *("bleu1", "bleu4", "rouge_l", "cider", "order_f1", "inverted", "repeated_sentences", "length_ratio")
    ]
    assert backwards["scores"]["bleu1"] == pytest.approx(100)
    assert [right["differences"][name]["low"] for name in ("order_f1", "inverted")] == [100, -100]
    assert "lexicon" not in result["signature"]


RAW = ["Dr. Lee tried 3.5 ways, e.g. Bayes. She said “it works.” Then, it failed!", FILLER[:-2] + "."]
TOKENISED = ['dr. lee tried 3.5 ways , e.g. bayes . she said " it works " . then , it failed !', FILLER]


@pytest.mark.parametrize(
    ("hyp", "ref"), [(RAW, RAW), (RAW, TOKENISED), (TOKENISED, RAW), (TOKENISED, TOKENISED)]
)
def test_raw_and_tokenised_documents_are_the_same_text(write, hyp, ref):
    write(hyp=hyp, ref=ref)
    found = scores("--hyp hyp --ref ref --preset documents")
    others = {"inverted": 0, "repeated_sentences": 0, "length_ratio": 1}
    assert found == pytest.approx(dict.fromkeys(found, 100) | others)


def test_raw_prose_is_split_only_where_sentences_end_even_if_it_is_cut_short(write):
    write(hyp=["Dr. Lee ran. Dr. Lee ran. Dr. Lee hid. And so"], ref=["lee ran ."])
    assert scores("--hyp hyp --ref ref --preset documents")["repeated_sentences"] == 25


def test_documents_take_other_delimiters(write):
    write(text=["a ; a ; b ."])
    assert scores("--hyp text --ref text --preset documents --delimiters ;")["repeated_sentences"] == 100 / 3


def test_references_with_nothing_to_order_say_so(write):
    write(text=["stir . bake .", "eat ."])
    result = coherence("evaluate --hyp text --ref text --preset documents --json")
    assert result.json()["systems"][0]["scores"]["order_f1"] is None
    assert "order_f1 is missing: it needs references" in result.err


@pytest.mark.parametrize("separator", ["\t", " "])
def test_ordering_worked_by_hand(write, separator):
    gold = [["A b.", "C, e.g. d.", "E", "F."], ["Stir.", "Wait.", "Stir."], ["One.", "Two."], ["Alone."]]
    ours = ["C, e.g. d.\tA b.\tE\tF.", "Stir.\tWait.\tStir.", "Two.\tOne.", "Alone."]
    write(hyp=ours, ref=map(separator.join, gold))
    result = coherence("evaluate --hyp hyp --ref ref --preset ordering --json")
    expected = {"kendall_tau": (4 / 6 + 1 - 1) / 3, "exact_match": 50, "position_accuracy": 60}
    assert result.json()["systems"][0]["scores"] == pytest.approx(expected)
    assert "1 texts have one sentence" in result.err


@pytest.mark.parametrize("text", ["a .\tc .", "a .", "a .\tb .\tb .", ""])
def test_ordering_refuses_other_sentences(write, text):
    write(hyp=["x .\ty .", text], ref=["x .\ty .", "a .\tb ."])
    result = coherence("evaluate --hyp hyp --ref ref --preset ordering")
    assert result.code == 2 and "hyp, line 2: these are not the reference's sentences" in result.err


@pytest.mark.parametrize("copies", [1, 3])
def test_one_reference_gives_cider_no_frequencies(write, copies):
    write(text=["melt the butter in a pan ."] * copies, train=["melt it .", "a pan ."])
    arguments = "evaluate --hyp text --ref text --preset recipes --json"
    alone, trained = (coherence(arguments + flags).json() for flags in ("", " --train train"))
    assert alone["systems"][0]["scores"]["cider"] is None and "--train" in alone["missing"]["cider"]
    assert trained["systems"][0]["scores"]["cider"] == pytest.approx(100)


def test_sentences_are_split_by_the_languages_rules(tmp_path):
    first, second = "Am 3. Oktober kamen wir.", "Es gab Fisch."
    (tmp_path / "hyp").write_text(f"{second} {first}\n")
    (tmp_path / "ref").write_text(f"{first} {second}\n")
    command = f"evaluate --preset ordering --hyp {tmp_path}/hyp --ref {tmp_path}/ref --language de --json"
    assert coherence(command).json()["systems"][0]["scores"]["kendall_tau"] == -1
