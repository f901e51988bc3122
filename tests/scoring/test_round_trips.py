"""What comes out is what went in, plus our columns."""

import csv
import datetime
import decimal
import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fairseq_coherence.text.markup import as_read
from tests.checker import json_lines, write_rows
from tests.commands import coherence

GOOD, BAD = "Rinse it. Boil it.", "Rinse it. Whales sing."
OURS = ["coherence", "weakest_sentence", "weakest_score", "findings", "not_judged"]
pytestmark = pytest.mark.usefixtures("checker")


def own_columns(path):
    return [{name: value for name, value in row.items() if name not in OURS} for row in json_lines(path)]


def test_parquet_keeps_its_categories_in_their_order(tmp_path):
    grades = pa.DictionaryArray.from_arrays([2, None, 0], ["low", "mid", "high"], ordered=True)
    pq.write_table(pa.table({"text": [GOOD] * 3, "grade": grades}), "in.parquet")
    assert coherence("score in.parquet --output out.parquet").code == 0
    assert pq.read_table("out.parquet")["grade"].chunk(0).equals(grades)


def test_a_hidden_sheet_gives_way_to_a_visible_one(tmp_path):
    import openpyxl

    workbook = openpyxl.Workbook()
    for sheet, text in ((workbook.active, "An old draft."), (workbook.create_sheet("Answers"), "Stir it.")):
        sheet.append(["text"])
        sheet.append([text])
    workbook.active = 1
    workbook.worksheets[0].sheet_state = "hidden"
    workbook.save("in.xlsx")
    assert coherence("score in.xlsx --output out.jsonl").code == 0
    assert json.loads(Path("out.jsonl").read_text())["text"] == "Stir it."


def test_a_request_that_failed_is_not_judged(tmp_path):
    answered = {"response": {"body": {"choices": [{"message": {"content": "Stir it. Serve it."}}]}}}
    failures = [{"response": None, "error": {"code": "x"}}, {"response": {"body": {"error": {"code": "x"}}}}]
    Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in [*failures, answered]))
    assert coherence("score in.jsonl --output out.jsonl").code == 0
    *failed, scored = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert [(row["coherence"], row["not_judged"]) for row in failed] == [(None, "its request failed")] * 2
    assert scored["coherence"] < 0


def test_parquet_keeps_its_types_and_values(tmp_path):
    columns = {
        "text": pa.array([GOOD, BAD], pa.large_string()),
        "photo": [b"\0\xff", None],
        "at": pa.array([1_700_000_000_123_456_789, None], pa.timestamp("ns", "Europe/Oslo")),
        "clock": pa.array([123_456_789, None], pa.time64("ns")),
        "day": [datetime.date(2020, 1, 2), None],
        "price": [decimal.Decimal("1.50"), None],
        "small": pa.array([1, None], pa.int8()),
        "large": pa.array([2**64 - 1, 0], pa.uint64()),
        "ratio": pa.array([0.1, float("inf")], pa.float32()),
        "label": pa.array(["a", "a"]).dictionary_encode(),
        "tags": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int16())),
        "nothing": pa.array([None, None], pa.int32()),
    }
    pq.write_table(pa.concat_tables([pa.table(columns, metadata={"by": "us"})] * 600), "in.parquet")
    assert coherence("score in.parquet --output out.parquet").code == 0
    given, written = pq.read_table("in.parquet"), pq.read_table("out.parquet")
    assert written.drop_columns(OURS).equals(given) and written.schema.metadata == {b"by": b"us"}
    assert written.schema.field("not_judged").type == pa.string()
    assert written["findings"][1].as_py()[0]["kind"] == "off_topic"

    coherence("score in.parquet --output out.jsonl")
    first = json_lines(tmp_path / "out.jsonl")[0]
    assert (first["photo"], first["price"], first["day"]) == ("AP8=", "1.50", "2020-01-02")


def test_a_columns_type_is_found_from_all_rows(tmp_path):
    rows = [{"text": GOOD, "x": 1, "y": 1, "z": None}] * 1000 + [{"text": GOOD, "x": 0.5, "y": "a", "z": [1]}]
    write_rows(tmp_path / "in.jsonl", rows)
    assert coherence("score in.jsonl --output out.parquet").code == 0
    assert pq.read_table("out.parquet", columns=list("xyz")).to_pylist()[-2:] == [
        {"x": 1, "y": "1", "z": None},
        {"x": 0.5, "y": "a", "z": [1]},
    ]


cells = st.text(st.sampled_from([*'aZé1 ,;\t"\n\r|#\u0301\u212b']), max_size=6)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    notes=st.lists(st.tuples(cells, cells), min_size=1, max_size=3),
    separator=st.sampled_from(",;"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_a_spreadsheets_file_comes_back_as_it_was_saved(tmp_path, notes, separator, encoding):
    rows = [
        ["", "note", "text ", "note"],
        *([f"00{n}", f"x{a}", f" {GOOD}", f"x{b}"] for n, (a, b) in enumerate(notes)),
    ]
    with open("in.csv", "w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    assert coherence("score in.csv --output out.csv").code == 0
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbf") == (encoding == "utf-8-sig")
    with open("out.csv", newline="", encoding=encoding) as file:
        assert [row[:4] for row in csv.reader(file, delimiter=separator)] == rows


@pytest.mark.parametrize(
    ("table", "rows"),
    [
        ('text,"Rating\r\n(1-5)"\r\nGo.,3\r\n', [{"text": "Go.", "Rating\r\n(1-5)": "3"}]),
        ('"Rater\nname",text\nJo,Go.\n', [{"Rater\nname": "Jo", "text": "Go."}]),
        ('text\nGo.\n""\n---\n\n', [{"text": "Go."}, {"text": ""}, {"text": "---"}]),
        (
            "text,n\n----,--\nGo.,1\ntext,n\ntext,\n,\n",
            [{"text": "Go.", "n": "1"}, {"text": "text", "n": ""}],
        ),
    ],
)
def test_no_row_is_lost_or_invented(tmp_path, table, rows):
    (tmp_path / "in.csv").write_bytes(table.encode())
    assert coherence("score in.csv --output out.jsonl").code == 0
    assert own_columns(tmp_path / "out.jsonl") == rows


def test_a_file_from_a_european_excel_opens_there_again(tmp_path):
    (tmp_path / "in.csv").write_text("text;note\nZoë came. She slept.;3,5\n", encoding="cp1252")
    coherence("score in.csv --output out.csv")
    assert (
        (tmp_path / "out.csv")
        .read_text("utf-8-sig")
        .split("\n")[1]
        .startswith('"Zoë came. She slept.";"3,5";"-1,0"')
    )
    assert (tmp_path / "out.csv").read_text("utf-8")[0] == "\ufeff"


def test_a_table_of_one_column_comes_back_with_commas(tmp_path):
    write_rows(tmp_path / "in.csv", [{"text": GOOD}])
    coherence("score in.csv --output out.csv")
    assert (tmp_path / "out.csv").read_text().startswith('"text","coherence"')


def test_a_workbook_is_read_as_its_table(tmp_path):
    import openpyxl

    workbook = openpyxl.Workbook()
    for row in (["Our study"], [], ["id", "text", "rating"], [7, f'{GOOD}\n"Eat," it.', 3.5], [8, BAD, None]):
        workbook.active.append(row)
    workbook.create_sheet("Notes").append(["Ask Jo"])
    workbook.save("in.xlsx")
    assert (
        "only the first sheet, 'Sheet', is read, and not 'Notes'"
        in coherence("score in.xlsx --output out.jsonl").err
    )
    assert own_columns(tmp_path / "out.jsonl") == [
        {"id": 7, "text": f'{GOOD}\n"Eat," it.', "rating": 3.5},
        {"id": 8, "text": BAD, "rating": None},
    ]
    (tmp_path / "letter.doc").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + b"Dear Jo. " * 99)
    for arguments in ("letter.doc", "in.xlsx --format text", "in.xlsx --src letter.doc"):
        result = coherence(f"score {arguments}")
        assert result.code == 2 and ("workbook" in result.err or "binary" in result.err)


def test_a_workbooks_cells_keep_their_types():
    import openpyxl

    noon, midnight = datetime.datetime(2020, 1, 2, 12), datetime.datetime(2020, 1, 3)
    header = ["text", "code", "rating\n(1-5)", "seen", "at", "day"]
    rows = [[GOOD, "007", 4, True, midnight, noon.date()], [BAD, "'=1", None, False, noon, None]]
    workbook = openpyxl.Workbook()
    for row in (header, *rows):
        workbook.active.append(row)
    workbook.save("in.xlsx")
    assert coherence("score in.xlsx --output out.parquet").code == 0
    written = pq.read_table("out.parquet").drop_columns(OURS)
    assert written.equals(pa.Table.from_pylist([dict(zip(header, row, strict=True)) for row in rows]))


@pytest.mark.parametrize("name", ["in.jsonl", "in.csv"])
def test_accents_and_line_ends_come_back_as_typed_and_are_judged_as_usual(checker, tmp_path, name):
    row = {"text": "Saute\u0301 it.\r\nBoil it.", "file": "cafe\u0301 \uf900.png"}
    table = 'text,file\r\n"{text}",{file}\r\n'.format(**row)
    (tmp_path / name).write_bytes(
        (table if name == "in.csv" else json.dumps(row, ensure_ascii=False)).encode()
    )
    coherence(f"score {name} --output out.jsonl")
    assert own_columns(tmp_path / "out.jsonl") == [row]
    assert checker.calls == [[["Saut\xe9 it.", "Boil it."]]]
    assert as_read("Saute\u0301 it.") == "Saut\xe9 it."  # so Python's callers get the same score


def test_an_old_workbook_is_read(shared_data):
    assert "mean reward of" in coherence(f"score {shared_data}/failing/workbook.xls --summary").out


def completion(text):
    return {"choices": [{"index": 0, "message": {"role": "assistant", "content": text}}]}


TOOLS = {
    "lm-eval": lambda text: {
        "doc_id": 0,
        "arguments": {"gen_args_0": {"arg_0": "How?", "arg_1": {}}},
        "resps": [[text]],
        "filtered_resps": [text],
    },
    "older lm-eval": lambda text: {"arguments": [["How?", {}]], "filtered_resps": [text]},
    "OpenAI's Responses": lambda text: {
        "custom_id": "a",
        "response": {"body": {"output": [{"content": [{"text": part}]} for part in ("Hm.", text)]}},
    },
    "MT-Bench": lambda text: {"question_id": 1, "model_id": "m", "choices": [{"index": 0, "turns": [text]}]},
    "AlpacaEval": lambda text: {"instruction": "How?", "output": text, "generator": "m"},
    "OpenAI": lambda text: {"custom_id": "a", "response": {"body": completion(text)}, "error": None},
}


@pytest.mark.parametrize(
    ("tool", "flags"),
    [
        *((tool, "") for tool in TOOLS),
        ("lm-eval", "--text-field filtered_resps"),
        ("lm-eval", "--text-field resps"),
        ("MT-Bench", "--text-field choices.0.turns.0"),
        ("OpenAI", "--text-field response.body.choices.0.message"),
    ],
)
def test_what_evaluation_tools_write(checker, tmp_path, tool, flags):
    rows, sources = [TOOLS[tool](GOOD), TOOLS[tool](BAD)], []
    checker.reward = lambda sentences, source: sources.append(source) or 0
    (tmp_path / "in.json").write_text(json.dumps(rows, indent=1))
    assert coherence(f"score in.json {flags} --output out.jsonl").err == ""
    assert checker.calls == [[["Rinse it.", "Boil it."], ["Rinse it.", "Whales sing."]]]
    assert own_columns(tmp_path / "out.jsonl") == rows
    assert set(sources) == {
        "How?" if tool in ("lm-eval", "older lm-eval", "AlpacaEval") and not flags else None
    }


def test_an_item_of_a_list_keeps_the_ids_around_it(tmp_path):
    write_rows(
        tmp_path / "in.jsonl", [{"id": n, "choices": [{"id": "c", "turns": [GOOD]}] * 2} for n in (1, 2)]
    )
    coherence("score in.jsonl --text-field turns.0 --output out.jsonl")
    assert own_columns(tmp_path / "out.jsonl") == [
        {"outer_id": n, "id": "c", "turns": [GOOD]} for n in (1, 1, 2, 2)
    ]


def test_further_answers_of_a_row_are_named(tmp_path):
    write_rows(tmp_path / "in.jsonl", [{"id": 1, "choices": [{"turns": [GOOD, BAD]}]}] * 2)
    assert "--text-field choices.0.turns.1 reads the next" in coherence("score in.jsonl").err
    assert "--text-field choices.0.turns.0" in coherence("score in.jsonl --text-field choices.0.turns").err


def pairs_of(tmp_path, name, rows, flags=""):
    write_rows(tmp_path / name, rows)
    result = coherence(f"rerank {name} {flags} --pairs --output pairs.jsonl")
    return json_lines(tmp_path / "pairs.jsonl") if result.code == 0 else []


@pytest.mark.parametrize("name", ["in.jsonl", "in.csv"])
def test_a_pair_keeps_its_spaces(tmp_path, name):
    rows = [{"prompt": "Q: How?\nA:\n", "answer": f" {text}\n"} for text in (BAD, GOOD)]
    (pair,) = pairs_of(tmp_path, name, rows, "--source-field prompt --text-field answer")
    assert pair == {"prompt": "Q: How?\nA:\n", "chosen": rows[1]["answer"], "rejected": rows[0]["answer"]}


CALL = {"type": "function", "function": {"name": "look", "arguments": {"at": "rice"}}}
TOOL = {"type": "function", "function": {"name": "look", "description": "Look it up."}}
TURNS = [
    {"role": "user", "content": "How?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "name": "look", "content": "Boil."},
]


def chats(prompts, **columns):
    answers = ({"role": "assistant", "content": text} for text in (GOOD, BAD))
    return [
        {"messages": [*prompt, answer], **columns} for prompt, answer in zip(prompts, answers, strict=True)
    ]


def test_a_pair_keeps_its_tools_and_pictures_and_needs_the_same_ones(tmp_path):
    def asking(url):
        return [
            {"role": "user", "content": [{"type": "image", "url": url}, {"type": "text", "text": "What?"}]}
        ]

    assert pairs_of(tmp_path, "in.jsonl", chats([asking("dog.png"), asking("bridge.png")])) == []
    first, second = chats([TURNS] * 2)
    assert (
        pairs_of(tmp_path, "in.jsonl", [first | {"images": ["a.png"]}, second | {"images": ["b.png"]}]) == []
    )
    for prompt in (asking("dog.png"), TURNS):
        good, bad = rows = chats([prompt] * 2, tools=[TOOL])
        assert pairs_of(tmp_path, "in.jsonl", rows) == [
            {
                "prompt": prompt,
                "chosen": good["messages"][-1:],
                "rejected": bad["messages"][-1:],
                "tools": [TOOL],
            }
        ]


@pytest.mark.learning
@pytest.mark.parametrize("is_chat", [False, True])
def test_the_real_dpo_trainer_learns_from_the_pairs(tmp_path, is_chat):
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    plain = [{"prompt": "How?\n", "text": text} for text in (GOOD, BAD)]
    rows, flags = (chats([TURNS] * 2, tools=[TOOL]), "") if is_chat else (plain, "--source-field prompt")
    pairs_of(tmp_path, "in.jsonl", rows, flags)

    symbols = ["</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    characters = Tokenizer(models.BPE({symbol: id for id, symbol in enumerate(symbols)}, []))
    characters.pre_tokenizer, characters.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=characters, eos_token="</s>", pad_token="</s>"
    )
    tokenizer.chat_template = (
        "{{ tools[0].function.description }}{% for turn in messages %}"
        "|{{ turn.content or turn.tool_calls[0].function.name }}"
        "{% endfor %}{{ '|' if add_generation_prompt }}"
    )
    transformers.set_seed(int(os.environ.get("TEST_SEED", 1)))
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 1, "bos_token_id": 0, "eos_token_id": 0}
    transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=len(symbols), **sizes)).save_pretrained(
        "model"
    )
    quiet = {"report_to": "none", "save_strategy": "no", "logging_steps": 1}
    trainer = trl.DPOTrainer(
        "model",
        args=trl.DPOConfig("out", max_steps=5, learning_rate=1e-2, use_cpu=True, bf16=False, **quiet),
        train_dataset=datasets.Dataset.from_json("pairs.jsonl", cache_dir="cache"),
        processing_class=tokenizer,
    )
    (read,) = trainer.train_dataset
    prompt = "Look it up.|How?|look|Boil.|" if is_chat else "How?\n"
    assert (
        tokenizer.decode(read["prompt_ids"] + read["chosen_ids"], skip_special_tokens=True) == prompt + GOOD
    )
    trainer.train()
    margins = [log["rewards/margins"] for log in trainer.state.log_history if "rewards/margins" in log]
    assert margins[0] == pytest.approx(0, abs=1e-4) and margins[-1] > 0.1


@pytest.mark.parametrize("column", ["image_url", "image_paths", "video", "audio"])
def test_answers_about_other_media_do_not_compete(column):
    def reranked(first, second):
        rows = [
            {"prompt": "Soup", "text": GOOD, column: first},
            {"prompt": "Soup", "text": BAD, column: second},
        ]
        Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return coherence("rerank in.jsonl --source-field prompt --pairs --output out.jsonl")

    assert "one candidate for each source" in reranked("a", "b").err
    assert reranked("a", "a").code == 0
    assert json.loads(Path("out.jsonl").read_text())[column] == "a"


@pytest.mark.parametrize(
    ("column", "values", "cause"),
    [
        ("text", pa.array([BAD]), "two columns named 'text'"),
        ("laps", pa.array([[1]], pa.list_(pa.time64("ns"))), "nanoseconds in 'laps'"),
        ("day", pa.array([10**8], pa.date32()), "a value in 'day'"),
    ],
)
def test_a_parquet_column_that_cannot_be_kept_is_named(tmp_path, column, values, cause):
    pq.write_table(pa.Table.from_arrays([pa.array([GOOD]), values], ["text", column]), "in.parquet")
    result = coherence("score in.parquet --output out.parquet")
    assert result.code and cause in result.err and "damaged" not in result.err
