import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.data import data_utils

from fairseq_coherence import load
from fairseq_coherence.errors import UserError
from tests.commands import USER_DIR, generate


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_checkpoint_cannot_run_code(recipe_run, tmp_path):
    state = torch.load(recipe_run.writer, weights_only=True)
    torch.save({**state, "extra": MakesFolder(tmp_path / "ran")}, tmp_path / "bad.pt")
    for opener in (load, lambda path: generate(f"{recipe_run.bin} --task recipe_generation --path {path}")):
        with pytest.raises(UserError, match="could run code"):
            opener(tmp_path / "bad.pt")
    assert not (tmp_path / "ran").exists()


def test_arrays_of_numbers_load_and_arrays_of_objects_do_not(recipe_run, tmp_path):
    state = torch.load(recipe_run.writer, weights_only=True)
    torch.save({**state, "meters": [np.arange(3), np.float64(2)]}, tmp_path / "numbers.pt")
    assert checkpoint_utils.load_checkpoint_to_cpu(str(tmp_path / "numbers.pt"))["meters"][0].tolist() == [
        0,
        1,
        2,
    ]
    torch.save({**state, "meters": np.array([None])}, tmp_path / "objects.pt")
    with pytest.raises(UserError, match="could run code"):
        load(tmp_path / "objects.pt")


def test_files_that_are_no_checkpoints(recipe_run, tmp_path):
    (tmp_path / "empty").write_bytes(b"")
    (tmp_path / "text").write_text("hello")
    (tmp_path / "cut").write_bytes(recipe_run.writer.read_bytes()[:5000])
    torch.save({"weight": torch.zeros(1)}, tmp_path / "plain")
    for name in ("empty", "text", "cut", "plain", "absent"):
        with pytest.raises(UserError, match=name):
            load(tmp_path / name)


def test_fine_tuning_does_not_inherit_the_best_score(recipe_run, tmp_path):
    recipe_run.writer  # noqa: B018  (trained first, since training resets the score too)
    checkpoint_utils.save_checkpoint.best = -99
    recipe_run.finetune(tmp_path, "--reward bleu1", updates=1)
    assert (tmp_path / "checkpoint_best.pt").exists()


@pytest.mark.parametrize("count", [0, 3, 16, 20])
def test_the_last_batch_is_kept(count):
    batches = data_utils.batch_by_size(
        range(count), lambda _: 1, max_sentences=16, required_batch_size_multiple=8
    )
    assert [index for batch in batches for index in batch] == list(range(count))


def test_a_mistake_under_fairseqs_command_exits_2_without_a_traceback(recipe_run, tmp_path):
    flags = f"{recipe_run.bin} --user-dir {USER_DIR} --task recipe_generation --path absent.pt"
    done = subprocess.run(
        [sys.executable, "-m", "fairseq_cli.generate", *flags.split()], capture_output=True, text=True
    )
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1] == "error: absent.pt: no such checkpoint file"
