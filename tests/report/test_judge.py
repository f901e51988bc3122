import csv
import json
from pathlib import Path

import pytest

from fairseq_coherence.report.sheets import QUESTIONS
from fairseq_coherence.report.tally import sign_test
from tests.commands import coherence
from tests.metrics.outputs import generated

WRITE = "judge --hyp plain.out --hyp tuned.out --output sheet.csv --examples 10"
FIXTURE = Path(__file__).parents[1] / "fixtures" / "v1" / "judge"


@pytest.fixture
def rows(write):
    sources = [f"=dish {n} | @egg ; crème" for n in range(12)]
    gold = ["stir " * (101 if n % 2 else 100) for n in range(12)]
    outputs = {
        f"{name}.out": generated([f"{mark} {n}" for n in range(12)], gold, sources=sources)
        for name, mark in (("plain", "=1+1"), ("tuned", "good"), ("third", "fine"))
    }
    write(**outputs)
    assert coherence(WRITE).code == 0
    return read("sheet.csv")


def read(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save(path, rows, encoding="utf-8", top="", **dialect):
    with open(path, "w", encoding=encoding, newline="") as file:
        file.write(top)
        csv.writer(file, **dialect).writerows(
            [[name.title() for name in rows[0]], *(row.values() for row in rows)]
        )


def filled(rows, a="A", b="B", tie="tie"):
    """The tuned system wins on fluency, loses on ingredients and ties on titles."""
    sides = [(a, b) if row["recipe_a"].startswith("good") else (b, a) for row in rows]
    answers = [{"fluency": won, "ingredient_use": lost, "title_completion": tie} for won, lost in sides]
    return [row | answer for row, answer in zip(rows, answers, strict=True)]


def test_the_sheet_is_blind_balanced_shuffled_and_inert(rows):
    assert len(rows) == 10 and list(rows[0])[-4:] == list(QUESTIONS)
    assert not any(name in Path("sheet.csv").read_text(encoding="utf-8") for name in ("plain", "tuned"))
    assert sum(row["recipe_a"].startswith("good") for row in rows) == 5
    ids = [int(row["title"].split()[-1]) for row in rows]
    assert ids != sorted(ids)
    for id, row in zip(ids, rows, strict=True):
        assert {row["recipe_a"], row["recipe_b"]} == {f"'=1+1 {id}", f"good {id}"}
        assert (row["title"], row["ingredients"]) == (f"'=dish {id}", "'@egg; crème")


def test_the_tally_unblinds_every_judge_however_they_saved(rows):
    save("one.csv", filled(rows))
    save("two.csv", filled(rows, " recipe a", "2", "=")[::-1], "utf-16", "Judge 2\r\n\r\n", delimiter="\t")
    save("three.csv", [row | {"fluency": "Tie."} for row in rows], "cp1252", delimiter=";")
    arguments = "judge --tally one.csv two.csv three.csv --key sheet.key.json"
    result = coherence(f"{arguments} --json")
    (comparison,) = result.json()["comparisons"]
    assert comparison["systems"] == ["plain.out", "tuned.out"]
    expected = {"first": 0, "second": 2 / 3, "tie": 1 / 3, "judgements": 30, "p": 2 / 2**10}
    assert comparison["all"]["fluency"] == pytest.approx(expected)
    assert comparison["all"]["ingredient_use"]["first"] == comparison["all"]["title_completion"]["tie"] == 1
    assert "action_order" not in comparison["all"] and "three.csv: 30 questions have no answer" in result.err
    long = sum(int(row["title"].split()[-1]) % 2 for row in rows)
    assert comparison["long"]["fluency"]["judgements"] == 3 * long
    assert "0.667" in coherence(arguments).out


def test_the_first_system_meets_each_other_one(rows):
    assert coherence(f"{WRITE} --hyp third.out --overwrite").code == 0
    save("sheet.csv", [row | {"fluency": "AB"["=" in row["recipe_a"]]} for row in read("sheet.csv")])
    found = coherence("judge --tally sheet.csv --json").json()["comparisons"]
    assert [(c["systems"][1], c["all"]["fluency"]["second"]) for c in found] == [
        ("tuned.out", 1),
        ("third.out", 1),
    ]


def test_judges_work_is_never_overwritten_by_accident(rows):
    assert coherence(WRITE).code == 0
    save("sheet.csv", filled(rows))
    assert "sheet.csv exists" in coherence(WRITE).err and read("sheet.csv")[0]["Fluency"]
    Path("sheet.csv").unlink()
    assert "sheet.key.json exists" in coherence(f"{WRITE} --seed 2").err


def test_stories_get_general_questions(write):
    write(a=["He ran. He fell."], b=["She sat."], prompts=["It rained."])
    assert coherence("judge --hyp a b --src prompts --output sheet.csv").code == 0
    (row,) = read("sheet.csv")
    assert list(row) == ["item", "source", "text_a", "text_b", "fluency", "coherence", "relevance"]
    assert row["source"] == "It rained."


def test_prose_beside_tokens_does_not_give_a_system_away(write):
    write(prose=["Mr. Lee ran, and fell."], tokens=["She sat , at last ."], more_prose=["Ann sat."])
    for other, shown in [
        ("tokens", {"mr. lee ran , and fell .", "she sat , at last ."}),
        ("more_prose", {"Mr. Lee ran, and fell.", "Ann sat."}),
    ]:
        assert coherence(f"judge --hyp prose {other} --output sheet.csv --overwrite").code == 0
        (row,) = read("sheet.csv")
        assert {row["text_a"], row["text_b"]} == shown


def test_recipes_of_another_split_are_refused(write):
    recipe = {"title": "Soup", "ingredients": ["leeks"], "instructions": "Boil the leeks."}
    write(a=["stir ."], b=["mix ."], gold=["bake the cake ."], **{"other.jsonl": [json.dumps(recipe)]})
    result = coherence("judge --hyp a b --ref gold --recipes other.jsonl --output sheet.csv")
    assert result.code == 2 and "give the file of the same split" in result.err


def test_the_user_s_own_questions_go_from_the_sheet_to_the_tally(write):
    write(a=["dull"] * 3, b=["good"] * 3, questions=["", "=Which is sadder, all in all?"])
    asked = "--question 'humour=Which is funnier?' --questions questions"
    assert "humour: Which is funnier?" in coherence(f"judge --hyp a b --output sheet.csv {asked}").out
    rows, sadder = read("sheet.csv"), "'=Which is sadder, all in all?"
    assert list(rows[0])[4:] == ["humour", sadder]
    answers = [row | {"humour": "Text " + "AB"[row["text_b"] == "good"], sadder: "tie"} for row in rows]
    save("sheet.csv", answers, delimiter=";")
    shares = coherence("judge --tally sheet.csv --json").json()["comparisons"][0]["all"]
    assert {question: (share["second"], share["tie"]) for question, share in shares.items()} == {
        "humour": (1, 0),
        sadder[1:]: (0, 1),
    }


def test_a_key_of_the_first_format_still_opens():
    (comparison,) = coherence(f"judge --tally {FIXTURE}/sheet.csv --json").json()["comparisons"]
    assert comparison["all"]["fluency"]["second"] == 1


def test_mistakes_get_one_message(rows):
    save("typo.csv", [rows[0], rows[1] | {"fluency": "maybe"}])
    save("good.csv", filled(rows))
    coherence(f"{WRITE} --seed 2 --output other.csv")
    Path("broken.json").write_text('{"format_version": 1, "systems": [], "items": {"a": {}}}')
    for arguments, message in [
        ("--tally typo.csv --key sheet.key.json", "typo.csv, line 3: fluency is 'maybe'"),
        ("--tally good.csv --key other.key.json", "is not in the key"),
        ("--tally good.csv --key broken.json", "is not the key"),
        ("--tally good.csv ./good.csv", "twice"),
        ("--tally good.csv", "give --key"),
        ("--tally sheet.csv", "has no answers"),
        ("--tally plain.out --key sheet.key.json", "unknown columns"),
        ("--tally good.csv --question Why?", "takes no --question"),
        ("--hyp plain.out tuned.out --output tuned.out --overwrite", "would overwrite an input, tuned.out"),
        (
            "--hyp plain.out tuned.out --output x.csv --key plain.out --overwrite",
            "would overwrite an input, plain.out",
        ),
        ("--hyp plain.out tuned.out --output x.csv --question Fun? --question fun=Ha?", "has a column 'fun'"),
        ("--hyp plain.out tuned.out --output x.csv --question ?", "is no question"),
        ("--hyp plain.out --output x.csv", "two or more --hyp"),
    ]:
        result = coherence(f"judge {arguments}")
        assert result.code == 2 and message in result.err, arguments


def test_the_sign_test_is_exact():
    assert (sign_test(8, 2), sign_test(3, 3), sign_test(0, 0)) == (112 / 1024, 1, 1)
