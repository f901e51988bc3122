import csv
import json

import pyarrow.parquet
import pytest

from fairseq_coherence import load
from tests.commands import USER_DIR, coherence

TEACHER = USER_DIR.parent / "tests/fixtures/v1/next_step.pt"
GOOD = "Heat the oil. Add the onions. Serve hot."
OTHER = "Serve hot. Serve hot. Serve hot. Heat the oil."
ROWS = [
    {"ID": "007", "Prompt": "Soup", "Answer": GOOD},
    {"ID": "-3.5", "Prompt": "Stew", "Answer": '=HYPERLINK("x"); stir. Bake, then cool.'},
    {"ID": "9", "Prompt": "Soup", "Answer": OTHER},
    {"ID": "10", "Prompt": "Stew", "Answer": ""},
]
FIELDS = "--text-field answer --source-field prompt"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows([ROWS[0].keys(), *(row.values() for row in ROWS)])


@pytest.fixture(scope="module")
def scores():
    return load(TEACHER).score([row["Answer"] for row in ROWS], [row["Prompt"] for row in ROWS])


def run(command):
    return coherence(f"{command} --teacher {TEACHER}")


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def rows_of(path):
    if path.suffix == ".parquet":
        return pyarrow.parquet.read_table(path).to_pylist()
    if path.suffix in (".csv", ".tsv"):
        with open(path, newline="") as file:
            return list(csv.DictReader(file, delimiter="," if path.suffix == ".csv" else "\t"))
    text = path.read_text()
    return json.loads(text) if path.suffix == ".json" else list(map(json.loads, text.splitlines()))


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.jsonl", "out.json", "out.parquet"])
def test_every_row_comes_back_with_its_scores_and_can_be_scored_again(tmp_path, scores, name):
    result = run(f"score in.csv {FIELDS} --output {name}")
    assert "1 of 4 texts have no sentence" in result.err and "mean reward of 4 texts" in result.out
    rows = rows_of(tmp_path / name)
    assert list(rows[0]) == [
        *ROWS[0],
        "coherence",
        "weakest_sentence",
        "weakest_score",
        "findings",
        "not_judged",
    ]
    assert [row["ID"] for row in rows] == [row["ID"] for row in ROWS]
    assert [float(row["coherence"]) for row in rows] == pytest.approx(scores, abs=1e-4)
    assert rows[0]["weakest_sentence"] in GOOD and not rows[3]["weakest_sentence"]
    assert rows[1]["Answer"] == "'" * name.endswith("sv") + ROWS[1]["Answer"]

    run(f"score {name} {FIELDS} --output again.jsonl")
    again = rows_of(tmp_path / "again.jsonl")
    assert [row["coherence"] for row in again] == pytest.approx(scores, abs=1e-4)
    assert [row["input_coherence"] for row in again] == [row["coherence"] for row in rows]


def test_the_apostrophe_of_a_csv_does_not_reach_another_format(tmp_path):
    run(f"score in.csv {FIELDS} --output out.csv")
    run(f"score out.csv {FIELDS} --output out.jsonl")
    assert [row["Answer"] for row in rows_of(tmp_path / "out.jsonl")] == [row["Answer"] for row in ROWS]


def test_empty_texts_are_counted(scores):
    assert f"The mean of the others is {sum(scores[:3]) / 3:+.3f}" in run(f"score in.csv {FIELDS}").err


@pytest.mark.parametrize("code", ["jp", "xx", "german"])
def test_an_unknown_language_is_refused(code):
    result = run(f"score in.csv {FIELDS} --language {code}")
    assert result.code == 2 and "ISO 639-1" in result.err


def test_a_later_row_may_bring_a_column_or_lack_its_text(tmp_path):
    write_json_lines(tmp_path / "in.jsonl", [{"id": 1, "text": None}, {"text": GOOD, "tags": ["a"]}])
    assert run("score in.jsonl --output out.csv").code == 0
    assert [(row["id"], row["tags"]) for row in rows_of(tmp_path / "out.csv")] == [("1", ""), ("", '["a"]')]


def test_blank_lines_are_texts_only_when_asked_or_matched_with_sources(tmp_path):
    (tmp_path / "in.txt").write_text(f"{GOOD}\n\n{OTHER}\n\n")
    (tmp_path / "three").write_text("Soup\nStew\nPie\n")
    (tmp_path / "two").write_text("Soup\nPie\n")
    flags = ["", "--format text", "--src three", "--src two"]
    assert [len(run(f"score in.txt {flag} --json").json()) for flag in flags] == [2, 4, 3, 2]


def test_sort_gives_sentences_as_typed_and_takes_a_language(tmp_path):
    typed = ["- **Am 3. Oktober** kamen wir.", "- Es gab z. B. Fisch"]
    write_json_lines(tmp_path / "in.jsonl", [{"id": 1, "text": "<think>Hm.</think>\n" + "\n".join(typed)}])
    assert run("sort in.jsonl --language de --output out.jsonl").out == ""
    assert sorted(rows_of(tmp_path / "out.jsonl")[0]["sorted_sentences"]) == typed


def test_rows_with_one_source_compete(tmp_path, scores):
    best, worst = sorted([0, 2], key=lambda row: -scores[row])
    assert run(f"rerank in.csv {FIELDS} --output best.jsonl").code == 0
    assert [row["ID"] for row in rows_of(tmp_path / "best.jsonl")] == [ROWS[best]["ID"], "-3.5"]
    assert run(f"rerank in.csv {FIELDS} --pairs --output dpo.jsonl").code == 0
    pair = {"prompt": "Soup", "chosen": ROWS[best]["Answer"], "rejected": ROWS[worst]["Answer"]}
    assert rows_of(tmp_path / "dpo.jsonl")[0] == pair


def test_conversations_give_conversational_pairs_and_ties_give_none(tmp_path):
    def chat(question, answer):
        return {"conversations": [{"from": "human", "value": question}, {"from": "gpt", "value": answer}]}

    rows = [chat("Soup", "<think>Hm"), chat("Soup", GOOD), chat("Pie", GOOD), chat("Pie", GOOD)]
    write_json_lines(tmp_path / "in.jsonl", rows)
    result = run("rerank in.jsonl --pairs")
    assert "1 of 2 sources give no pair" in result.err
    assert json.loads(result.out) == {
        "prompt": [{"role": "user", "content": "Soup"}],
        "chosen": [{"role": "assistant", "content": GOOD}],
        "rejected": [{"role": "assistant", "content": "<think>Hm"}],
    }


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("score in.csv", "Found 'id', 'prompt', 'answer'"),
        ("score", "required: FILE"),
        ("score --hyp in.csv", "unrecognized arguments: --hyp"),
        (f"score in.csv {FIELDS} --device gpu --output out.csv", "--device gpu cannot be used"),
        (f"score in.csv {FIELDS} --device cuda:99", "--device cuda:99 cannot be used"),
        (f"score in.csv {FIELDS} --system-field model", "has no --system-field model. Its fields are 'ID'"),
        (f"score in.csv {FIELDS} --output in.csv", "would overwrite an input"),
        (f"score in.csv {FIELDS} --output out.xlsx", "end its name with one of .csv"),
        (f"score in.csv {FIELDS} --language german", "two-letter code"),
        ("rerank in.csv --text-field answer --output out.csv", "--source-field"),
        (f"rerank in.csv {FIELDS} --model-weight 1", "H- scores"),
        ("rerank in.csv --text-field answer --source-field id", "one candidate for each source"),
    ],
)
def test_mistakes_are_named_and_write_nothing(tmp_path, command, message):
    result = run(command)
    assert result.code == 2 and message in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]
