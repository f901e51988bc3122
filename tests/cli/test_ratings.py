import json

import pytest

from tests.commands import coherence

ROWS = [("a", 1, "x"), ("bb", 2.5, "x"), ("ccc", 3, "x"), ("dddd", 0, "y"), ("eeeee", 0.5, "y")]


@pytest.fixture
def audit(tmp_path, checker):
    checker.reward = lambda sentences, source: len(sentences[0]) - 10 * len(source or "")

    def audit(name, content, flags="--json"):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return coherence(f"audit --ratings {tmp_path / name} {flags}")

    return audit


def test_any_table_gives_the_same_agreement(audit):
    lines = [json.dumps({"text": text, "rating": rating, "group": group}) for text, rating, group in ROWS]
    expected = {"spearman": 1, "kendall": 1, "interval": [1, 1], "texts": 5, "groups": 2}
    assert audit("r.jsonl", "\n".join(lines)).json() == expected
    cells = "".join(f"{group};{text};{str(rating).replace('.', ',')}\r\n" for text, rating, group in ROWS)
    assert audit("r.csv", f"\ufeffOur study\r\nGroup;Text;Rating\r\n{cells};;\r\n").json() == expected


def test_without_groups_all_texts_are_compared_and_sources_are_read(audit):
    table = "text,rating\n" + "".join(f"{text},{rating}\n" for text, rating, _ in ROWS)
    assert audit("r.csv", table).json()["spearman"] == pytest.approx(-0.5)
    result = audit("r.csv", "text,source,rating\na,,3\nbb,s,2\nccc,ss,1\nd,s,\n", "")
    assert "rho  +1.000" in result.out and "on 3 texts" in result.out and "skipped 1: no rating" in result.err


def test_a_total_and_a_text_that_is_not_judged_are_left_out_and_counted(audit):
    result = audit("r.csv", "text,rating\na,1\nbb,2\n¿Qué tal?,0\nccc,3\n,=SUM(B2:B5)\n")
    assert (result.json()["spearman"], result.json()["texts"]) == (pytest.approx(1), 3)
    assert "skipped 1: no text" in result.err and "skipped 1: not judged, not English" in result.err


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("text,score\na,1\nb,2\n", "no column `rating`. Its columns are 'text', 'score'"),
        ("text,rating\na,1\nb,good\nc,2\n", "line 3: the rating 'good' is no number"),
        ("text,rating\na,1\nbb,1\nccc,1\n", "are equal"),
        ("text,rating,rating\na,1,4\nbb,2,3\n", "could be column 2, 'rating' and column 3, 'rating'"),
        ("text,rating,group\na,1,x\nb,2,\nc,3,x\n", "line 3 has no group"),
    ],
)
def test_mistakes_are_named(audit, table, message):
    result = audit("r.csv", table)
    assert result.code == 2 and message in result.err
