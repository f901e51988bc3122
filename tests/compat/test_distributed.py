"""Both criterions under torchrun on two CPU processes, and in TensorBoard."""

import json
import math
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from fairseq_coherence.errors import UserError
from tests.commands import fairseq, train
from tests.compat.scale_out_worker import observe

SENTENCE = "stir the warm soup well and then serve it hot ."
VARIED = [" ".join(SENTENCE.split()[start:]) for start in range(8)]
SIZES = "--decoder-embed-dim 8 --decoder-hidden-size 8 --dropout 0 --lr 0.01 --batch-size 2"
TEXT = (
    "--task translation --arch lstm --encoder-embed-dim 8 --encoder-hidden-size 8 --decoder-out-embed-dim 8"
)
SCST = (
    f"{TEXT} --criterion scst_teacher --reward bleu1 {SIZES} --finetune-from-model start/checkpoint_last.pt"
)
NEXT_STEP = Path(__file__).parents[1] / "fixtures/v1/next_step_no_source.pt"
COACHING = f"--task tree_translation --arch tree_lstm --criterion coaching_kl {SIZES}"
ON_POLICY = "--anneal-end 0 --rollin-end 0 --rollin-sample"

# In `alike`, both workers get the same input, so only their random numbers can tell them apart.
SAMPLING = {
    "scst": f"alike {SCST}",
    "siblings": f"alike {SCST} --reward next_step+bleu1 --teacher {NEXT_STEP} --kl-weight 0.1",
    "coaching_oracle": f"alike {COACHING} --oracle uniform",
    "coaching_policy": f"alike {COACHING} {ON_POLICY}",
}
DETERMINISTIC = {
    "scst_exact": f"varied {SCST} --rl-weight 0",
    "coaching_exact": f"varied {COACHING} --oracle left_right",
}
UNEVEN = {"scst_uneven": f"uneven {SCST}", "coaching_uneven": f"uneven {COACHING} {ON_POLICY}"}

CHOOSING = "--oracle auto --anneal-start 1 --anneal-end 2 --rollin-start 1 --rollin-end 2"
RESUMED = {
    "scst": f"varied {SCST}",
    "coaching": f"varied {COACHING} {ON_POLICY}",
    "choosing": f"varied {COACHING} {CHOOSING}",
}


def in_one_update(arguments, workers):
    return f"{arguments} --update-freq {4 // workers} --max-epoch 1 --no-save --optimizer sgd"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scale_out")
    for name, lines in {"alike": [SENTENCE] * 8, "varied": VARIED, "uneven": VARIED[:5]}.items():
        for side in "ab":
            (folder / f"{name}.{side}").write_text("\n".join(lines) + "\n")
        prefix = folder / name
        words = (
            ""
            if name == "alike"
            else f"--srcdict {folder}/alike/dict.a.txt --tgtdict {folder}/alike/dict.b.txt"
        )
        fairseq(
            "preprocess", f"-s a -t b --trainpref {prefix} --validpref {prefix} --destdir {prefix} {words}"
        )
    train(f"{folder}/alike {TEXT} {SIZES} --max-update 1 --save-dir {folder}/start")
    return folder


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.fixture(scope="module")
def workers(folder):
    """For each run, what each of the two workers saw."""
    runs = {name: in_one_update(run, 2) for name, run in (SAMPLING | DETERMINISTIC | UNEVEN).items()}
    for name, run in RESUMED.items():
        saving = f"{run} --disable-validation --save-dir"
        runs[f"{name}_whole"] = f"{saving} {name}_whole --max-update 3"
        runs[f"{name}_stopped"] = f"{saving} {name} --max-update 1"
        runs[f"{name}_resumed"] = f"{saving} {name} --max-update 3"
    (folder / "runs.json").write_text(json.dumps(runs))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    result = subprocess.run(
        [sys.executable, *torchrun.split(), "-m", "tests.compat.scale_out_worker", "runs.json"],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr[-6000:]
    seen = [torch.load(folder / f"worker{rank}.pt") for rank in range(2)]
    return {name: [worker[name] for worker in seen] for name in runs}


def logged(worker):
    return {key: float(value) for line in worker["log"] for key, value in line.items()}


@pytest.mark.parametrize("run", SAMPLING)
def test_workers_draw_different_samples_and_end_with_the_same_weights(workers, run):
    first, second = workers[run]
    assert first["batches"][0] != second["batches"][0]
    assert first["batches"][0] != first["batches"][1]
    assert torch.equal(first["end"], second["end"]) and not torch.equal(first["end"], first["start"])


@pytest.mark.parametrize("run", SAMPLING)
def test_the_log_covers_every_worker_and_batch(workers, run):
    batches, log = [batch for worker in workers[run] for batch in worker["batches"]], logged(workers[run][0])
    assert (len(batches), log["train_bsz"], log["train_num_updates"]) == (4, 8, 1)
    name, unit = ("sample_reward", 1) if run in ("scst", "siblings") else ("depth", math.log(2))
    assert log[f"train_{name}"] == pytest.approx(sum(batch[name] for batch in batches) / 8, abs=1e-3)
    assert log["train_loss"] == pytest.approx(sum(batch["loss"] for batch in batches) / 8 / unit, abs=1e-3)


@pytest.mark.parametrize("run", DETERMINISTIC)
def test_two_workers_equal_one_with_twice_the_update_frequency(workers, run):
    alone, (first, _) = observe(in_one_update(DETERMINISTIC[run], 1)), workers[run]
    torch.testing.assert_close(
        first["end"] - first["start"], alone["end"] - alone["start"], atol=1e-6, rtol=0
    )
    for key in ("train_loss", "train_gnorm", "valid_loss"):
        assert logged(first)[key] == pytest.approx(logged(alone)[key], abs=2e-3)


@pytest.mark.parametrize("run", UNEVEN)
def test_a_worker_left_without_a_batch_adds_nothing(workers, run):
    first, second = workers[run]
    assert logged(first)["train_bsz"] == 5
    assert torch.equal(first["end"], second["end"])


@pytest.mark.parametrize("run", RESUMED)
def test_two_workers_resume_to_the_weights_of_an_unbroken_run(workers, run):
    for whole, stopped, resumed in zip(
        *(workers[f"{run}_{kind}"] for kind in ("whole", "stopped", "resumed")), strict=True
    ):
        assert torch.equal(resumed["start"], stopped["end"]) and len(resumed["batches"]) == 2
        torch.testing.assert_close(resumed["end"], whole["end"])


def test_both_workers_fine_tune_the_model_that_was_named(workers):
    saved = torch.load("start/checkpoint_last.pt")["model"]["encoder.embed_tokens.weight"].flatten()
    assert all(torch.equal(worker["start"][: len(saved)], saved) for worker in workers["scst"])


def test_workers_that_would_train_alone_are_stopped(monkeypatch):
    launch = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0", "WORLD_SIZE": "2", "RANK": "0"}
    for name, value in {**launch, "TORCHELASTIC_RUN_ID": "test"}.items():
        monkeypatch.setenv(name, value)
    # As under hydra, which loads the plugin only after this call.
    monkeypatch.setattr("fairseq.distributed.utils.call_main", lambda cfg, main: main(cfg))
    with pytest.raises(UserError, match="each would train alone"):
        train(in_one_update(SAMPLING["scst"], 1))


def scalars_in(folder):
    """Each tag's last value, from a TensorBoard event file: records of length, checksum, data, checksum."""
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    (path,) = folder.iterdir()
    data, scalars = path.read_bytes(), {}
    while data:
        (length,) = struct.unpack_from("<Q", data)
        event, data = events.Event.FromString(data[12 : 12 + length]), data[16 + length :]
        scalars |= {value.tag: value.simple_value for value in event.summary.value}
    return scalars


@pytest.mark.parametrize(
    ("run", "tags"),
    [
        ("scst", ["sample_reward", "greedy_reward", "greedy_bleu1", "entropy"]),
        ("coaching_oracle", ["beta", "rho", "depth", "span"]),
    ],
)
def test_rewards_and_oracle_statistics_reach_tensorboard(tmp_path, run, tags):
    from fairseq.logging import progress_bar

    pytest.importorskip("tensorboardX")
    log = logged({"log": train(f"{in_one_update(SAMPLING[run], 1)} --tensorboard-logdir {tmp_path}")})
    while progress_bar._tensorboard_writers:  # fairseq closes them only at exit
        progress_bar._tensorboard_writers.popitem()[1].close()
    scalars = scalars_in(tmp_path / "train")
    assert {tag: scalars[tag] for tag in tags} == pytest.approx({tag: log[f"train_{tag}"] for tag in tags})
