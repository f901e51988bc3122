"""However a file was saved, a command gives the right values. A broken file gets one message."""

import csv
import gzip
import json
import shutil
import tempfile
from pathlib import Path

import lxml.html
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_coherence.report.logs import read_run
from tests.commands import coherence
from tests.metrics.outputs import generated

KEY = Path(__file__).parents[1] / "fixtures" / "v1" / "judge" / "sheet.key.json"
FILES = {
    "out": generated(["sauté it .", "b a"], ["sauté it .", "a b"], ["1-0 1-2", "0-1"], ["t | i", "u | j"]),
    "hyp": ["sauté it .", "", "chop ."],
    "ref": ["sauté it .", "stir .", "stir ."],
    "sorted": ["Sauté.\tStir.\tEat.", "b\ta"],
    "gold": ["Sauté.\tEat.\tStir.", "b\ta"],
    "lexicon": ['{"sauté": ["SHAPE"],', '"stir": ["LOCATION"], "chop": ["LOCATION"]}'],
    "log": ['{"epoch": 1, "loss": "2.5", "num_updates": "10"}', "epoch 001 | loss 2 | num_updates 20"],
    "sheet": ["item,title,fluency", "qjcbmqbcqf,sauté,A", "tmhjjsnsqk,toast,tie"],
}
SAVED_AS = {
    "unix": str.encode,
    "no last line end": lambda text: text[:-1].encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "excel": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def scores(arguments):
    return coherence(f"evaluate {arguments} --json").json()["systems"][0]["scores"]


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_every_reader_gives_the_same_values_however_its_file_was_saved(write, save):
    for name, lines in FILES.items():
        Path(name).write_bytes(save("".join(line + "\n" for line in lines)))
    write(clean=FILES["ref"])
    shutil.copy(KEY, ".")
    assert scores("--hyp out --preset reordering --only f1,exact_match") == {"f1": 100, "exact_match": 50}
    assert scores("--hyp ref --ref clean --preset reordering --only exact_match") == {"exact_match": 100}
    found = scores("--hyp hyp --ref ref --lexicon lexicon --preset recipes --only action_bleu1,state_bleu1")
    assert found == pytest.approx({"action_bleu1": 100 / 3, "state_bleu1": 200 / 3})
    assert scores("--hyp sorted --ref gold --preset ordering") == pytest.approx(
        {"kendall_tau": 2 / 3, "exact_match": 50, "position_accuracy": 60}
    )
    words = coherence("orders out --json").json()["by_word"]
    assert {word["name"]: word["lateness"] for word in words} == {
        "b": 0,
        "it": 0,
        ".": 75,
        "sauté": 75,
        "a": 100,
    }
    assert read_run("log").curves == {"loss": {"train": [(20, 2)]}}
    fluency = coherence("judge --tally sheet --json").json()["comparisons"][0]["all"]["fluency"]
    assert fluency == {"first": 0, "second": 0.5, "tie": 0.5, "judgements": 2, "p": 1}


@pytest.mark.parametrize(
    "command",
    [
        "evaluate --hyp bad --ref ref --preset documents",
        "evaluate --hyp hyp --ref bad --preset ordering",
        "evaluate --hyp out --preset samples --train bad",
        "evaluate --hyp out --preset recipes --lexicon bad",
        "evaluate --hyp out --preset recipes --recipes bad",
        "report --hyp out --src bad --output new",
        "report --log bad --output new",
        "report --trees bad --output new",
        "judge --hyp out out --questions bad --output new",
        f"judge --tally bad --key {KEY}",
        "judge --tally sheet --key bad",
        "orders bad",
        "trees bad",
    ],
)
def test_an_empty_or_missing_or_binary_file_is_named(write, command):
    write(**FILES)
    for content, cause in [
        (None, "no such file"),
        (b"", "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0", "a binary file"),
    ]:
        if content is not None:
            Path("bad").write_bytes(content)
        result = coherence(command)
        (message,) = [line for line in result.err.splitlines() if line.startswith("error: ")]
        assert (result.code, result.out) == (2, "") and "bad" in message and cause in message.lower()
        assert not Path("new").exists()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["", " "], "bad has no references"),
        (["S-0\ta | b", "T-0\ta b"], "bad has no hypotheses"),
        (["T-0\ta", "H-1\t0\tb"], "bad lacks 1 of 2 samples, first id 0"),
        (["T-0\t", "H-0\tnan\ta b"], "bad: every reference is empty"),
        (["A-0\t0-1", "H-0\t0\ta b"], "bad, line 1: A-0 comes before its H- line"),
        (['{"title": "t"}'], "bad is JSON"),
    ],
)
def test_broken_output_is_named_by_each_command(write, lines, message):
    write(bad=lines)
    for command in ("evaluate", "report --output new"):
        result = coherence(f"{command} --hyp bad --preset recipes")
        assert result.code == 2 and f"error: {message}" in result.err


texts = st.lists(st.sampled_from([*"<>&\"',;=@é中 ", "<b>", "{{ 1 }}", "&amp;", "H-0", "."]), max_size=8).map(
    lambda pieces: " ".join("".join(["x", *pieces]).split())
)


@settings(max_examples=8)
@given(text=texts, source=texts)
def test_any_text_reaches_the_page_and_the_sheet_unchanged(text, source):
    with tempfile.TemporaryDirectory() as folder:
        out, page, sheet = (Path(folder, name) for name in ("out", "page", "sheet"))
        out.write_text("\n".join(generated([text], [text], sources=[source])), encoding="utf-8")
        report = coherence(f"report --hyp {out} --preset reordering --output {page} --json")
        assert json.loads(report.out)["systems"][0]["scores"]["exact_match"] == 100
        shown = lxml.html.parse(page).xpath("//article/h3/text() | //*[@dir]/text()")
        assert [each.strip() for each in shown] == [source, text, text]
        assert coherence(f"judge --hyp {out} {out} --output {sheet}").code == 0
        row = list(csv.reader(sheet.read_text(encoding="utf-8").splitlines()))[1]
        assert row[1:4] == [source, text, text]
