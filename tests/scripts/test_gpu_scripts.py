import json
import runpy
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture(scope="module")
def pack():
    return SimpleNamespace(**runpy.run_path(str(SCRIPTS / "pack-for-gpu.py")))


@pytest.fixture(scope="module")
def check():
    return SimpleNamespace(**runpy.run_path(str(SCRIPTS / "gpu-check.py")))


def test_the_hosts_build_of_fairseq_is_packed_and_torch_is_not(pack):
    names = {each.name for each in pack.lacking(pack.project_requirements(), set(pack.ON_THE_HOST))}
    assert {"ve-fairseq", "sentencex"} <= names and not {"fairseq", "fairseq-fixed", "torch"} & names


def test_a_wheel_loses_only_what_is_never_read(pack, tmp_path):
    kept = ["fairseq/libbleu.so", "simplemma/a/data/en.plzma", "numpy/testing/a.py", "x.dist-info/METADATA"]
    lost = ["tests/a.py", "scipy/io/tests/a.py", "fairseq/examples/a.py", "simplemma/a/data/de.plzma"]
    with zipfile.ZipFile(tmp_path / "x.whl", "w") as wheel:
        for name in kept + lost:
            wheel.writestr(name, "Requires-Dist: click\n")
    assert pack.unpack_wheel(tmp_path / "x.whl", tmp_path / "out") == ["click"]
    assert [name for name in kept + lost if (tmp_path / "out" / name).exists()] == kept


@pytest.mark.parametrize(
    ("code", "seconds", "expected"),
    [
        ("print('{\"rows\": 3}')", 60, {"status": "passed", "rows": 3}),
        ("raise SystemExit('no memory')", 60, {"status": "failed", "last_lines": ["no memory"]}),
        ("import time; time.sleep(60)", 0.01, {"status": "out of time"}),
    ],
)
def test_a_part_passes_fails_or_is_stopped(check, tmp_path, code, seconds, expected):
    result = check.run_part(check.Part("a:b", [["-S", "-c", code]], json.loads), tmp_path, seconds)
    assert result.items() >= expected.items()


def test_every_suite_is_a_part_with_flags_that_the_benchmarks_take(check, tmp_path, monkeypatch):
    from benchmarks import __main__ as benchmarks

    monkeypatch.setattr(sys, "argv", f"check {tmp_path} --data {tmp_path} --tiny -- --repeats 2".split())
    monkeypatch.setattr(benchmarks.torch.cuda, "is_available", lambda: True)
    _, args = check.parse_arguments()
    parts = list(check.benchmark_parts(args))
    parsed = [benchmarks.parse_arguments(list(map(str, part.commands[0][2:]))) for part in parts]
    assert {flags.only[0] for flags in parsed} == set(benchmarks.SUITES)
    assert {flags.repeats for flags in parsed} == {2}
    on_gpu = [flags.precision for flags in parsed if (flags.only, flags.device) == (["trees"], "cuda")]
    assert sorted(on_gpu) == sorted(benchmarks.PRECISIONS)
    assert {name for part in parts for name in part.needs} == {
        part.name for part in check.training_parts(args)
    }
