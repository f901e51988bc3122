"""What holds for every command."""

import contextlib
import os

import pytest

from fairseq_coherence.cli.main import COMMANDS, main
from tests.commands import coherence
from tests.recipe_files import written


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_takes_an_encoding_if_it_reads_text(name):
    reads_text = name not in ("doctor", "distill", "export", "tune-end")
    result = coherence(f"{name} --help")
    assert (result.code, "--encoding NAME" in result.out) == (0, reads_text)


def test_the_encoding_holds_for_every_file_of_one_command(tmp_path):
    (tmp_path / "named").write_bytes("щи да каша\n".encode("koi8-r"))
    (tmp_path / "marked").write_bytes("щи да каша\n".encode("utf-8-sig"))
    command = "evaluate --preset reordering --hyp named --ref marked --json"
    matches = [
        coherence(command + flag).json()["systems"][0]["scores"] for flag in (" --encoding koi8-r", "")
    ]
    assert [scores["exact_match"] for scores in matches] == [100, 0]
    assert "'klingon' is not a text encoding" in coherence(f"{command} --encoding klingon").err


@pytest.mark.parametrize(
    "command",
    [
        "convert empty",
        "trees empty",
        "evaluate --preset reordering --hyp empty --ref empty",
        "prepare dialogues empty --destdir bin",
        "prepare documents empty --destdir bin",
    ],
)
@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf"])
def test_an_empty_file_gets_one_message(tmp_path, command, content):
    (tmp_path / "empty").write_bytes(content)
    result = coherence(command)
    assert (result.code, result.err) == (2, "error: empty: is empty\n")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("command", ["doctor --quick", "doctor --quick --json", "convert many"])
def test_a_full_standard_output_gets_one_message(tmp_path, capsys, command):
    (tmp_path / "many").write_text(written("jsonl") * 100, encoding="utf-8")
    with open("/dev/full", "w") as full, contextlib.redirect_stdout(full):
        assert main(command.split()) == 2
    assert capsys.readouterr().err == "error: cannot write to standard output: No space left on device\n"
