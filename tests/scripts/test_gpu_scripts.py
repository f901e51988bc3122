import json
import os
import runpy
import select
import subprocess
import sys
import time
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


def test_at_the_deadline_the_results_are_written_and_nothing_more_starts(check, tmp_path):
    (tmp_path / "logs").mkdir()
    parts = [check.Part(name, [["-S", "-c", "import time; time.sleep(60)"]], json.loads) for name in "ab"]
    check.run_parts(parts, {"parts": {}}, tmp_path / "results.json", time.monotonic() + 0.5, limit=60)
    results = json.loads((tmp_path / "results.json").read_text())["parts"]
    assert [results[name]["status"] for name in "ab"] == ["out of time", "not run"]


def test_a_parts_children_end_even_if_the_script_is_killed(tmp_path):
    os.mkfifo(tmp_path / "alive")
    child = "import os; os.system('exec sleep 600 > ' + os.environ['ALIVE'])"
    script = (
        f"import pathlib, runpy; check = runpy.run_path({str(SCRIPTS / 'gpu-check.py')!r}); "
        f"check['run_part'](check['Part']('a', [['-S', '-c', {child!r}]], dict), pathlib.Path(), 600)"
    )
    environment = {**os.environ, "ALIVE": str(tmp_path / "alive")}
    process = subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    with (
        process,
        open(tmp_path / "alive") as pipe,
    ):  # which opens when the grandchild starts, and ends with it
        process.kill()
        assert select.select([pipe], [], [], 30)[0] and pipe.read() == ""


def test_the_tests_and_the_decoding_ratios_come_first(check, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", f"check {tmp_path} --data {tmp_path}".split())
    _, args = check.parse_arguments()
    parts = [*check.preparing_parts(args), *check.training_parts(args), *check.benchmark_parts(args)]
    parts += [check.test_part(args), check.iwslt14_part(args), check.ready_teacher_part(args)]
    ordered = check.most_informative_first(parts)
    names = [part.name for part in ordered]
    assert sorted(names) == sorted(part.name for part in parts)
    assert [name for name in names[:10] if not name.startswith(("prepare", "train:translation"))] == list(
        check.FIRST
    )
    assert all(set(part.needs) <= set(names[:at]) for at, part in enumerate(ordered))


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
