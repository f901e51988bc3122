import ast
import json
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

from fairseq_coherence.cli import doctor
from tests.commands import coherence

ROOT = Path(__file__).parents[2]


def findings(result):
    return {check["name"]: check for check in json.loads(result.out)["checks"]}


def test_the_self_check_passes_here():
    found = findings(coherence("doctor --json"))
    assert [check for check in found.values() if check["status"] == "problem"] == []
    assert found["self-check"]["detail"] == "prepared, trained, fine-tuned, decoded and scored a tiny corpus"


def test_a_fairseq_that_cannot_be_imported_is_described(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise OSError('libtorch.so: cannot open')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = coherence("doctor")
    assert result.code == 1
    assert [" ".join(line.split()) for line in result.out.splitlines()[-2:]] == [
        "problem self-check importing fairseq failed with status 1: OSError: libtorch.so: cannot open",
        "to mend: install this project again in a new environment: see docs/install.md",
    ]


def test_each_version_is_the_installed_one():
    found = findings(coherence("doctor --quick --json"))
    for name in ("torch", *doctor.REQUIRED):
        assert (found[name]["status"], found[name]["detail"]) == ("ok", metadata.version(name))


@pytest.mark.parametrize(
    ("versions", "name", "remedy"),
    [
        ({"fairseq": "0.12.2"}, "fairseq", "pip uninstall fairseq ve-fairseq"),
        ({"ve-fairseq": None}, "fairseq", "docs/install.md"),
        ({"torch": "2.5.1+cpu"}, "torch", "torch>=2.6"),
        ({"torch": "2.6.0", "torchaudio": "2.11.0", "transformers": "5.20.0"}, "torchaudio", "==2.6.*"),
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
    calls = (it for it in ast.walk(ast.parse((ROOT / "setup.py").read_text())) if isinstance(it, ast.keyword))
    arguments = {argument.arg: argument.value for argument in calls}
    plain = [it.value for it in arguments["install_requires"].elts if isinstance(it, ast.Constant)]
    ours = [it for it in plain if not it.startswith(("fairseq", "torch"))]
    on_conda = {"python_version": "3.10"}
    applying = [it for it in ours if ";" not in it or Requirement(it).marker.evaluate(on_conda)]
    required = [it.partition(";")[0] for it in applying]
    assert sorted(Requirement(it).name for it in required) == list(doctor.REQUIRED)
    conda = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"][-1]["pip"]
    assert conda == [it for it in required if it != "numpy"]
    extras = ast.literal_eval(arguments["extras_require"])
    optional = {Requirement(it).name for name in extras.keys() - {"test", "lint"} for it in extras[name]}
    assert optional == set(doctor.OPTIONAL)
