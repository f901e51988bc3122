"""The speed benchmarks, with counts of calls in place of the clock."""

import json
import re
from unittest import mock

import pytest
import torch

from benchmarks import __main__ as command
from benchmarks import harness, next_step, overlap, recipes, trees
from benchmarks.tiny_runs import RECURRENT, TRANSFORMER
from fairseq_coherence.teachers.small.network import NextStepNetwork
from fairseq_coherence.tree.networks.cache import TransformerReader
from tests.commands import generate, lines_of, train
from tests.shared_tiny_runs import tiny_runs

ONE_UPDATE = "--batch-size 2 --max-update 1 --disable-validation"


def test_the_two_sides_take_turns_and_the_ratio_is_ours_over_theirs(monkeypatch):
    calls = []
    monkeypatch.setattr(harness, "seconds_of", lambda work: work())
    row = harness.compare("work", lambda: calls.append("o") or 3, "peer", lambda: calls.append("p") or 2, 3)
    assert "".join(calls) == "op" + "op" + "po" + "op"
    assert (row.ratio, row.seconds) == (1.5, 3)


def test_the_peak_is_what_is_held_at_one_time():
    assert harness.peak_megabytes(lambda: [len(torch.empty(size * 2**18)) for size in (3, 5, 2)]) == 5


@pytest.fixture
def benchmark(tmp_path, capsys):
    def run(flags):
        capsys.readouterr()
        command.main([str(tmp_path), "--work", str(tmp_path), "--repeats", "1", *flags.split()])
        printed = capsys.readouterr().out
        return json.loads(printed)["rows"] if "--json" in flags else printed.splitlines()

    return run


def test_rows_are_printed_as_tables_or_as_json(benchmark, monkeypatch):
    rows = [
        harness.Row("a", "b", [0.5, 2, 1], 3),
        harness.MemoryRow("c", 10, 95),
        harness.WaitRow("d", 4, 5, 6, 0.5),
    ]
    monkeypatch.setattr(overlap, "measure", lambda args: print("noise") or rows)
    assert [line for line in benchmark("--only overlap") if re.match(r"\| \w \|", line)] == [
        "| a | b | 1 | 0.5 to 2 | 3 |",
        "| c | 10 | 95 | 9.5x |",
        "| d | 4 | 5 | 6 | 0.500 |",
    ]
    time, memory, waits = benchmark("--only overlap --json")
    assert (time["suite"], time["kind"], time["ratio"], time["ratios"]) == ("overlap", "time", 1, [0.5, 2, 1])
    assert (memory["kind"], memory["tenfold"], waits["kind"], waits["to_device"]) == (
        "memory",
        95,
        "waits",
        6,
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--precision amp", "needs --device cuda"), ("--only overlap --precision bf16", "takes neither")],
)
def test_a_precision_that_would_not_apply_is_refused(benchmark, capsys, flags, message):
    with pytest.raises(SystemExit):
        benchmark(flags)
    assert message in capsys.readouterr().err


def clock_that_counts(monkeypatch, owner, name):
    """Work takes one second, and one more for each call of this method."""
    method = mock.create_autospec(getattr(owner, name), side_effect=getattr(owner, name))
    monkeypatch.setattr(owner, name, method)

    def seconds_of(work):
        before = method.call_count
        work()
        return 1 + method.call_count - before

    monkeypatch.setattr(harness, "seconds_of", seconds_of)


def test_the_tree_suite_times_what_fairseq_generate_does(benchmark, tmp_path, tmp_path_factory, monkeypatch):
    (tmp_path / "bin").symlink_to(tiny_runs(tmp_path_factory).pairs)
    parallel = f"{trees.TREE_FLAGS} --oracle uniform --level-parallel on"
    for name, flags in (("level_parallel", parallel), ("transformer", trees.PEER_FLAGS)):
        flags += f" {TRANSFORMER} {ONE_UPDATE} --valid-subset train"
        train(f"{tmp_path}/bin {flags} --save-dir {tmp_path / name}")
        (tmp_path / name / "checkpoint_last.pt").rename(tmp_path / name / "checkpoint_best.pt")
    (tmp_path / "sequential").symlink_to("level_parallel")
    monkeypatch.setattr(trees, "PAPER_SIZES", TRANSFORMER)
    monkeypatch.setattr(trees, "LIMIT", "--min-len 3 --max-len-b 3")
    clock_that_counts(monkeypatch, TransformerReader, "read")
    small = "--tree-batches 1 --tree-sentences 4 --no-memory"
    uniform, coaching, *decoding = benchmark(f"--only trees --tree-run {tmp_path} {small} --json")
    assert uniform["ratio"] == 1 and coaching["ratio"] > 3  # only coaching rolls in with the network
    assert [row["work"] for row in decoding] == [
        "Tree decoding, greedy (1.00x the tokens)",
        "Tree decoding, beam 5 (1.00x the tokens)",
        "Level-parallel decoding, one sentence at a time (1.00x the tokens)",
    ]
    path = tmp_path / "level_parallel" / "checkpoint_best.pt"
    printed = generate(
        f"{tmp_path}/bin --task tree_translation --path {path} --beam 1 {trees.LIMIT} --print-step"
    )
    passes = [int(steps) for (steps,) in lines_of(printed, "I").values()]
    assert [decoding[0]["ratio"], decoding[2]["ratio"]] == [1 + max(passes[:4]), 1 + passes[0]]


def test_the_next_step_suite_calls_the_teacher_once_an_update_and_never_in_the_beam(
    benchmark, tmp_path, tmp_path_factory, monkeypatch
):
    runs = tiny_runs(tmp_path_factory)
    generator = f"--task recipe_generation --arch recipe_gru {RECURRENT}"
    train(f"{runs.recipes} {generator} {ONE_UPDATE} --save-dir {tmp_path}")
    models = f"--next-step-models {runs.recipes} {tmp_path}/checkpoint_last.pt {runs.next_step_teacher}"
    monkeypatch.setattr(recipes, "SIZES", f"{RECURRENT} --max-rollout-tokens 5")
    monkeypatch.setattr(next_step, "LIMIT", {"max_len_b": 8})
    clock_that_counts(monkeypatch, NextStepNetwork, "encode")
    reward, *others = benchmark(f"--only next_step {models} --recipe-batches 1 --guided-recipes 2 --json")
    (guided,) = [row for row in others if row["work"].startswith("Guided")]
    assert (reward["seconds"], reward["ratio"]) == (2, 1)
    assert guided["beside"] == "`--beam 4`" and guided["ratio"] == guided["seconds"] >= 2
