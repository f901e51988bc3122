import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.data import data_utils

from fairseq_coherence import load
from fairseq_coherence.errors import UserError
from tests.commands import generate, train
from tests.recipe_run import AT_THE_END, GENERATOR
from tests.warm_shell import shell

V1 = Path(__file__).parents[1] / "fixtures" / "v1"
BRIEF_DECODING = "--task recipe_generation --beam 1 --max-len-b 2"
# As on a full disk, writing fails half way.
WITH_SMALL_FILES = (
    "import resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)); "
    'sys.argv[0] = "fairseq-train"; import fairseq_coherence, fairseq_cli.train; fairseq_cli.train.cli_main()'
)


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


@pytest.mark.parametrize(
    ("name", "opener"),
    [
        ("recipe_gru", load),
        ("recipe_gru", lambda path: generate(f"{V1}/recipes {BRIEF_DECODING} --path {path}")),
    ],
)
def test_a_checkpoint_is_vetted_once(tmp_path, monkeypatch, name, opener):
    torch_load, reads = torch.load, []

    def counting_load(file, **options):
        reads.append("vetted" if "mmap" in options else "loaded")
        return torch_load(file, **options)

    monkeypatch.setattr(torch, "load", counting_load)
    opener(shutil.copy(V1 / f"{name}.pt", tmp_path))
    assert reads == ["vetted", "loaded"]


def test_a_checkpoint_that_cannot_be_written_leaves_the_last_one_whole(recipe_run, tmp_path):
    flags = f"{recipe_run.bin} {GENERATOR} {AT_THE_END} --disable-validation --save-dir {tmp_path}"
    train(f"{flags} --max-update 1")
    before = (tmp_path / "checkpoint_last.pt").read_bytes()
    script = (
        f"""python -c '{WITH_SMALL_FILES}' {flags} --max-update 2 --optimizer adam --num-workers 0 --cpu"""
    )
    result = shell(script, tmp_path.parent)
    assert result.returncode == 2 and "Traceback" not in result.stderr, result.stderr
    assert result.stderr.endswith(
        f"cannot write the checkpoint {tmp_path}/checkpoint_last.pt: File too large\n"
    )
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"checkpoint_last.pt": before}


def test_a_copy_that_cannot_be_written_is_named_too(recipe_run, tmp_path):
    (tmp_path / "checkpoint_last.pt").mkdir()
    with pytest.raises(UserError, match="checkpoint_last.pt: Is a directory"):
        train(f"{recipe_run.bin} {GENERATOR} {AT_THE_END} --max-update 1 --save-dir {tmp_path}")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpoint_best.pt", "checkpoint_last.pt"]
