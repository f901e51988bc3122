import csv
import subprocess
import sys
import time

import pytest

from fairseq_coherence import load
from fairseq_coherence.recipes.synthetic import synthetic_recipes
from tests.commands import coherence
from tests.tiny_ready_teacher import package_tiny_checker


@pytest.fixture
def texts(tmp_path):
    with open(tmp_path / "texts.csv", "w", newline="") as file:
        recipes = synthetic_recipes(40, 1)
        csv.writer(file).writerows([["body"], *([" ".join(each.instructions.split())] for each in recipes)])
    return f"{tmp_path}/texts.csv --text-field body"


@pytest.mark.learning
def test_teach_stops_by_itself_keeps_one_checkpoint_and_ends_with_the_audit(texts, tmp_path):
    result = coherence(f"teach {texts} --save-dir {tmp_path}/teacher --json")
    assert result.json()["audit"]["reversed"]["gold_wins"] == 100 and "INFO" not in result.err
    assert [path.name for path in (tmp_path / "teacher").iterdir()] == ["checkpoint_best.pt"]
    again = coherence(f"teach {texts} --save-dir {tmp_path}/teacher")
    assert again.code == 2 and "exists: name a new --save-dir" in again.err


def test_teach_adapts_a_pair_teacher(texts, tiny_base_models, tmp_path, monkeypatch):
    albert = tiny_base_models.order.description["name"]
    package_tiny_checker(tiny_base_models, tmp_path, monkeypatch)
    result = coherence(f"teach {texts} --from {albert} --max-update 2 --save-dir {tmp_path}/teacher")
    assert result.code == 0 and "the best of 2 updates" in result.out and "shuffled" in result.out
    assert load(tmp_path / "teacher/checkpoint_best.pt").network.order.head.weight.any()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--from french", "no teacher can start from french"),
        ("--from english --keep-case", "leave out --keep-case"),
    ],
)
def test_mistakes_are_named_before_training(texts, tmp_path, flags, message):
    result = coherence(f"teach {texts} {flags} --save-dir {tmp_path}/teacher")
    assert result.code == 2 and message in result.err and not (tmp_path / "teacher").exists()


def test_a_folder_takes_one_run_at_a_time_and_a_stopped_run_leaves_its_teacher(texts, tmp_path):
    command = f"teach {texts} --save-dir {tmp_path}/teacher"
    checkpoint = tmp_path / "teacher/checkpoint_best.pt"
    argv = [sys.executable, "-m", "fairseq_coherence", *command.split()]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as first:
        try:
            while first.poll() is None and not list(tmp_path.glob("teacher/.teaching-*")):
                time.sleep(0.01)
            second = coherence(command)
            while first.poll() is None and not checkpoint.exists():
                time.sleep(0.01)
        finally:
            first.terminate()
        assert f"The best teacher so far is {checkpoint}" in first.communicate()[1]
    assert second.code == 2 and "another run is teaching" in second.err
    assert first.returncode == 143 and list(checkpoint.parent.iterdir()) == [checkpoint]
    assert load(checkpoint).score(["Stir it. Bake it."])[0] <= 0
