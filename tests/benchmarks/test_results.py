"""The scripts of the results tables run, with tiny models, and the manual shows the committed scores."""

import importlib
import json
import re

import pytest
from fairseq import options

from benchmarks.results import infilling, samples, table
from benchmarks.results.__main__ import TABLES
from benchmarks.results.runner import Run
from benchmarks.results.tree_settings import passes_and_span
from tests import toy
from tests.warm_shell import ROOT, shell

RESULTS = ROOT / "benchmarks" / "results"


def write_corpora(folder):
    folder.mkdir(parents=True)
    for split, lines in {"train": slice(12, 60), "valid": slice(6), "test": slice(6, 12)}.items():
        sentences = toy.SENTENCES[lines]
        toy.write_lines(folder / f"{split}.txt", sentences)
        toy.write_lines(folder / f"{split}.en", sentences)
        toy.write_lines(folder / f"{split}.de", [sentence[::-1] for sentence in sentences])


@pytest.mark.parametrize(
    ("script", "rows"), [("samples", "left_right@2 held-out"), ("translation", "transformer-beam")]
)
def test_a_script_prints_its_rows_and_resumes(tmp_path, script, rows):
    write_corpora(tmp_path / "data")
    command = f"PYTHONPATH={ROOT} python -m benchmarks.results {script} out data"
    first = shell(f"{command} {rows}", tmp_path, shrink=True)
    assert first.returncode == 0, first.stderr
    systems = json.loads((tmp_path / "out" / f"{script}.json").read_text())["systems"]
    assert [system["name"] for system in systems] == rows.split()
    assert table.markdown(systems) in first.stdout

    again = shell(f"{command} {rows}; {command} absent", tmp_path, shrink=True)
    assert (again.returncode, again.stderr.splitlines()[-1]) == (2, "error: there is no row absent")
    assert table.markdown(systems) in again.stdout
    assert "Training" in first.stderr and "Training" not in again.stderr


@pytest.mark.parametrize("name", TABLES)
def test_fairseq_knows_the_flags_of_every_model_and_row(name, tmp_path, monkeypatch):
    rows = importlib.import_module(f"benchmarks.results.{name}").table()
    run = Run(rows, tmp_path, tmp_path)
    monkeypatch.setattr(run, "checkpoint", lambda model: rows.models[model] and f"{model}.pt")
    monkeypatch.setattr(run, "_corpus", lambda corpus: corpus)
    for flags in rows.models.values():
        corpus = "bin " if flags.startswith("--") else ""
        options.parse_args_and_arch(
            options.get_training_parser(), run.arguments(f"{corpus}{flags} --optimizer adam")
        )
    for row in (row for row in rows.rows.values() if row.model):
        flags = f"bin --task {run.task_of(row.model)} {row.flags}"
        options.parse_args_and_arch(options.get_generation_parser(), run.arguments(flags, split="test"))


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("P-0\t-1 -1 -1\nP-1\t-1 -1\n", {"passes": 2.5}),
        (
            "P-0\t-1 -1 -1 -1\nA-0\t1-0 1-2\nI-0\t3\nP-1\t-1 -1\nA-1\t\nI-1\t2\n",
            {"passes": 2.5, "mean_span": 2},
        ),
        ("a text\n", {}),
    ],
)
def test_passes_and_span_are_read_from_the_output(tmp_path, printed, expected):
    (tmp_path / "out").write_text(printed)
    assert passes_and_span(tmp_path / "out") == expected


def test_tables_that_share_a_folder_share_no_output():
    assert samples.table().rows.keys() & infilling.table().rows.keys() == set()


def test_seeds_share_a_row():
    systems = [
        {"name": "ours", "scores": {"bleu": 10.0, "bp": 0.5}},
        {"name": "theirs", "scores": {"bleu": 7.04}},
        {"name": "ours@2", "scores": {"bleu": 14.0, "bp": 0.5}},
    ]
    assert table.markdown(systems).splitlines()[2:] == [
        "| `ours` | 12.0 ±2.8 | 0.50 ±0.00 |",
        "| `theirs` | 7.0 |  |",
    ]


@pytest.mark.parametrize("name", sorted(path.stem for path in RESULTS.glob("*.json")))
def test_the_full_tables_show_the_committed_scores(name):
    page = (RESULTS / "README.md").read_text(encoding="utf-8")
    assert [line for line in committed_table(name) if line not in page] == []


def committed_table(name):
    systems = json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))["systems"]
    return table.markdown(systems).splitlines()


def test_the_manuals_rows_are_rows_of_the_full_tables():
    page = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    rows = re.findall(r"<!-- (\S+): (\S+) --> \|(.*)\|", page)
    assert len(rows) > 20
    for name, row, cells in rows:
        (full,) = [line for line in committed_table(name) if line.startswith(f"| `{row}` |")]
        assert {cell.strip() for cell in cells.split("|")} <= {cell.strip() for cell in full.split("|")}, row
