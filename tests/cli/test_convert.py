import json
import os
import subprocess
import sys

import pytest

from tests.commands import coherence
from tests.recipe_files import RECIPES, written

RECORDS = [recipe.to_json() for recipe in RECIPES]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good").write_text(written("mealmaster"), encoding="utf-8")
    (tmp_path / "bad").write_text(written("jsonl", [*RECIPES, "{\n" * 4, *RECIPES]), encoding="utf-8")


def test_json_lines_by_default_and_one_array_with_json():
    assert [json.loads(line) for line in coherence("convert good").out.splitlines()] == RECORDS
    assert coherence("convert good good --json").json() == RECORDS * 2


def test_what_was_skipped_is_reported():
    result = coherence("convert bad --json")
    assert result.json() == RECORDS * 2
    assert result.err.splitlines() == [
        "skipped 4: broken JSON (bad, line 4; bad, line 5; bad, line 6; ...)",
        "suspect 2: no ingredients (bad, line 3; bad, line 10)",
    ]


def test_strict_stops_and_leaves_the_output_file_alone(tmp_path):
    assert coherence("convert good --output out").code == 0
    result = coherence("convert bad --strict --output out")
    assert (result.code, result.err) == (2, "error: bad, line 4: broken JSON\n")
    assert (tmp_path / "out").read_text(encoding="utf-8") == written("jsonl")


def test_flags_override_what_would_be_found(tmp_path):
    (tmp_path / "table").write_bytes("блюдо:как\nщи:варить\n".encode("koi8-r"))
    flags = "--format csv --encoding koi8-r --separator : --title-column Блюдо --instructions-column как"
    expected = {"title": "щи", "ingredients": [], "instructions": "варить"}
    assert coherence(f"convert table {flags} --json").json() == [expected]
    result = coherence(f"convert table {flags} --ingredients-column what")
    assert result.code == 2 and "'what'" in result.err


def test_a_pipe_under_an_ascii_locale_without_torch():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fairseq_coherence", "convert", "-"],
        input=written("mxp").encode("cp1252"),
        env={**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
        capture_output=True,
        check=True,
    )
    assert result.stdout.decode() == written("jsonl")
    assert b" torch\n" not in result.stderr


def test_the_input_is_never_overwritten(tmp_path):
    result = coherence("convert good --output ./good")
    assert (result.code, result.err) == (
        2,
        f"error: writing {tmp_path}/good would overwrite an input, good\n",
    )
    assert (tmp_path / "good").read_text(encoding="utf-8") == written("mealmaster")
