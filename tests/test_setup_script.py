"""When scripts/setup.sh installs. A stand-in interpreter records pip's calls; CI runs the real thing."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYTHON = """#!/bin/bash
case "$1 $2" in
    "-m venv") mkdir "$3/bin"; cp "$0" "$3/bin/python"; echo "VIRTUAL_ENV='$3'" > "$3/bin/activate"
               touch "$3/pyvenv.cfg"; echo venv >> "$CALLS" ;;
    "-m pip") echo "${@: -1}" >> "$CALLS"; [ -z "$OFFLINE" ] ;;
    "-c "*"(3, 11)"*) exit 1 ;;
esac
"""
FRESH = ["venv", "torch==2.13.0", "."]


@pytest.fixture
def checkout(tmp_path):
    checkout = tmp_path / "my checkout"
    (checkout / "scripts").mkdir(parents=True)
    for name in ("scripts/setup.sh", "setup.py", "constraints.txt"):
        shutil.copy(ROOT / name, checkout / name)
    (tmp_path / "python").write_text(PYTHON)
    (tmp_path / "python").chmod(0o755)
    return checkout


def set_up(checkout, succeeds=True, **variables):
    calls = checkout.parent / "calls"
    calls.write_text("")
    variables |= {"PATH": os.environ["PATH"], "PYTHON": str(checkout.parent / "python"), "CALLS": str(calls)}
    script = f'. "{checkout}/scripts/setup.sh"; test -x "$VIRTUAL_ENV/bin/python"'
    result = subprocess.run(["bash", "-euc", script], cwd=checkout.parent, env=variables, capture_output=True)
    assert (result.returncode == 0) == succeeds, result.stderr
    return calls.read_text().split()


def test_it_installs_only_what_is_missing(checkout):
    assert set_up(checkout) == FRESH
    assert set_up(checkout) == []
    assert set_up(checkout, EXTRAS="test")[-1] == ".[test]"
    assert set_up(checkout, EXTRAS="test") == set_up(checkout) == []
    with open(checkout / "setup.py", "a") as file:
        file.write("# a new requirement\n")
    assert set_up(checkout) == FRESH[1:]


def test_it_starts_again_after_a_failed_first_install(checkout):
    set_up(checkout, succeeds=False, OFFLINE="1")
    assert set_up(checkout) == FRESH


def test_it_starts_again_when_the_interpreter_is_gone_or_the_checkout_moved(checkout):
    set_up(checkout)
    (checkout / ".venv/bin/python").unlink()
    assert set_up(checkout) == FRESH
    assert set_up(checkout.rename(checkout.with_name("moved"))) == FRESH


def test_another_place_is_used_unless_it_holds_other_files(checkout):
    assert set_up(checkout, VENV="elsewhere") == FRESH
    assert not (checkout / ".venv").exists()
    assert set_up(checkout, succeeds=False, VENV=str(checkout)) == []
    assert (checkout / "setup.py").exists()
