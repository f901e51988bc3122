"""Each line of names.txt is a module of the first release, followed by its functions and classes."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fairseq_coherence.aliases import MOVED

RELEASED = [
    line.split() for line in (Path(__file__).parent / "fixtures/v1/names.txt").read_text().splitlines()
]


def test_every_released_function_and_class_still_imports():
    modules = {path: importlib.import_module(path) for path, *_ in RELEASED}
    lost = [
        f"{path}.{name}" for path, *names in RELEASED for name in names if not hasattr(modules[path], name)
    ]
    assert lost == []


@pytest.mark.parametrize("old", MOVED)
def test_an_old_path_gives_the_very_module_of_the_new_one(old):
    module = importlib.import_module(f"fairseq_coherence.{old}")
    assert module is importlib.import_module(f"fairseq_coherence.{MOVED[old]}")
    assert module.__name__ == f"fairseq_coherence.{MOVED[old]}"


def test_an_old_path_works_as_a_program_s_first_import():
    code = "from fairseq_coherence.tasks.restoring import restore; print(restore.__module__)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "fairseq_coherence.restoring\n", result.stderr


def test_retired_plumbing_still_works():
    from fairseq_coherence.files.code_pages import MixedDecoder
    from fairseq_coherence.files.cursor import Cursor

    assert MixedDecoder().decode("é\n".encode() + "É".encode("cp1252")) == "é\nÉ"
    cursor = Cursor(["one\ntw", "o {three"])
    assert (cursor.seek(re.compile(r"\{"), keep=3), cursor.line, cursor.peek(3)) == (("one", "{"), 2, "{th")
