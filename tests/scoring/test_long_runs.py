import builtins
import errno
import subprocess
import sys

import pytest

from fairseq_coherence.files.text import MAX_RECORD
from fairseq_coherence.scoring import job
from tests.checker import SMALL_TEACHER, json_lines, write_rows
from tests.commands import USER_DIR, coherence

COMMAND = "score in.jsonl --output out.jsonl"
ROWS = [{"id": n, "text": f"Heat {n} eggs. " + "Never stir. It never sets. " * (n % 3)} for n in range(400)]


@pytest.fixture
def stopped(checker, tmp_path):
    """After two batches. Returns what an unbroken run writes."""
    write_rows(tmp_path / "in.jsonl", ROWS)
    assert coherence("score in.jsonl --output unbroken.jsonl").code == 0
    checker.calls.clear()
    checker.fails_at = 2
    assert coherence(COMMAND).code == 130 and not (tmp_path / "out.jsonl").exists()
    checker.calls.clear()
    return json_lines(tmp_path / "unbroken.jsonl")


def scored(checker):
    return sum(map(len, checker.calls))


def test_the_same_command_does_only_the_rows_that_are_left(stopped, checker, tmp_path):
    assert "took 256 rows from an earlier run" in coherence(COMMAND).err
    assert scored(checker) == 400 - 256 and json_lines(tmp_path / "out.jsonl") == stopped
    assert not list(tmp_path.glob(".*"))


def test_a_batch_that_a_kill_cut_short_is_done_again(stopped, checker, tmp_path):
    journal = tmp_path / ".out.jsonl.progress"
    journal.write_bytes(journal.read_bytes()[:-40])
    checker.fails_at = 1
    assert (coherence(COMMAND).code, coherence(COMMAND).code) == (130, 0)
    assert scored(checker) == 400 - 128 and json_lines(tmp_path / "out.jsonl") == stopped


def test_a_changed_text_is_scored_again(stopped, tmp_path):
    write_rows(tmp_path / "in.jsonl", [{"id": 0, "text": "Whales sing."}, *ROWS[1:]])
    coherence(COMMAND)
    first, *others = json_lines(tmp_path / "out.jsonl")
    assert first["findings"][0]["kind"] == "off_topic" and others == stopped[1:]


def test_another_teacher_starts_afresh(stopped, checker):
    next(checker.teacher.network.parameters()).add_(1)
    del checker.teacher.signature
    assert coherence(COMMAND).err == "" and scored(checker) == 400


def test_a_full_disk_loses_nothing_that_was_done(stopped, checker, tmp_path, monkeypatch):
    def full(path, mode, **options):
        if mode == "a":
            raise OSError(errno.ENOSPC, "No space left on device")
        return builtins.open(path, mode, **options)

    with monkeypatch.context() as patch:
        patch.setattr(job, "open", full, raising=False)
        result = coherence(COMMAND)
    assert result.code == 2 and "No space left on device. The same command goes on" in result.err
    assert "took 256 rows" in coherence(COMMAND).err and json_lines(tmp_path / "out.jsonl") == stopped


def test_a_batch_is_bounded_by_its_size(checker, tmp_path):
    write_rows(tmp_path / "in.jsonl", [{"text": "It is long. " * 1000}] * 7)
    coherence(COMMAND)
    assert list(map(len, checker.calls)) == [3, 3, 1]


@pytest.mark.parametrize("name", ["in.jsonl", "in.csv"])
def test_a_row_past_a_limit_does_not_end_the_run(tmp_path, name):
    texts = ["Stir it. Bake it.", "Go on. " * 2001, "a" * (MAX_RECORD + 1), "Stir it. Eat it."]
    write_rows(tmp_path / name, [{"id": id, "text": text} for id, text in enumerate(texts)])
    flags = f"{name} --teacher {SMALL_TEACHER} --output out.jsonl"
    result = coherence(f"score {flags}")
    assert "1: longer than the limit" in result.err and "1: not judged, over the limit of 2,000" in result.err
    assert [row["coherence"] is None for row in json_lines(tmp_path / "out.jsonl")] == [False, True, False]
    assert "1: over the limit of 100 sentences" in coherence(f"sort {flags}").err
    assert [bool(row["sorted_sentences"]) for row in json_lines(tmp_path / "out.jsonl")] == [
        True,
        False,
        True,
    ]
    assert coherence(f"score {flags} --strict").code == 2


WORKER = """
import os, sys
from fairseq_coherence.cli.main import main
from fairseq_coherence.scoring.judge import Judge

def counting(self, documents, score=Judge._score):
    with open(f"worker{os.environ['RANK']}", "a") as file:
        file.write("." * len(documents))
    return score(self, documents)

Judge._score = counting
sys.exit(main(sys.argv[1:]))
"""


def test_two_workers_share_what_is_left_and_write_what_one_does(tmp_path, monkeypatch):
    write_rows(tmp_path / "in.jsonl", ROWS)
    command = f"{COMMAND} --teacher {SMALL_TEACHER}"
    with monkeypatch.context() as patch:
        patch.setattr(job.Job, "__exit__", lambda *_: None)  # so that the journal stays
        alone = coherence(command)
    expected, journal = (tmp_path / "out.jsonl").read_bytes(), tmp_path / ".out.jsonl.progress"
    (tmp_path / "out.jsonl").unlink()
    journal.write_text(journal.read_text().split("\n")[1])

    (tmp_path / "worker.py").write_text(WORKER)
    monkeypatch.setenv("PYTHONPATH", str(USER_DIR.parent))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    run = subprocess.run(
        [*torchrun, "--local-addr", "127.0.0.1", "worker.py", *command.split()],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (run.returncode, run.stdout) == (0, alone.out), run.stderr
    assert (tmp_path / "out.jsonl").read_bytes() == expected and not journal.exists()
    assert [len((tmp_path / f"worker{rank}").read_text()) for rank in (0, 1)] == [128 + 16, 128]
