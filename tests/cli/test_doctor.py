import json
import re
from pathlib import Path

import pytest

from fairseq_coherence.cli import doctor
from tests.commands import coherence

ROOT = Path(__file__).parents[2]


def findings(result):
    return {check["name"]: check for check in json.loads(result.out)["checks"]}


def test_the_self_check_passes_here():
    found = findings(coherence("doctor --json"))
    assert found["self-check"]["status"] == found["fairseq"]["status"] == "ok", found


def test_a_fairseq_that_cannot_be_imported_is_described(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise OSError('libtorch.so: cannot open')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = coherence("doctor")
    assert result.code == 1
    assert re.search(r"problem +self-check +importing fairseq failed.*libtorch.so.*\n +to mend: ", result.out)


@pytest.mark.parametrize(
    ("versions", "name", "remedy"),
    [
        ({"fairseq": "0.12.2"}, "fairseq", "pip uninstall fairseq ve-fairseq"),
        ({"ve-fairseq": None}, "fairseq", "docs/install.md"),
        ({"torch": "2.5.1+cpu"}, "torch", "torch>=2.6"),
        ({"simplemma": None}, "simplemma", "pip install simplemma"),
    ],
)
def test_a_problem_comes_with_its_remedy(monkeypatch, versions, name, remedy):
    versions = {"fairseq": None, "fairseq-fixed": None, **versions}
    monkeypatch.setattr(doctor, "_version", lambda package: versions.get(package, "2.13.0"))
    result = coherence("doctor --quick --json")
    (problem,) = (check for check in findings(result).values() if check["status"] == "problem")
    assert (result.code, problem["name"]) == (1, name) and remedy in problem["remedy"]


def test_doctor_setup_and_conda_name_the_same_packages():
    setup = (ROOT / "setup.py").read_text().partition("install_requires=[")[2].partition("]")[0]
    conda = (ROOT / "environment.yml").read_text().partition("- pip:")[2]
    assert set(re.findall(r'^ +"([\w-]+)', setup, re.MULTILINE)) - {"torch"} == set(doctor.REQUIRED)
    assert set(re.findall(r"- ([\w-]+)", conda)) == set(doctor.REQUIRED) - {"numpy"}
