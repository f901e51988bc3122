"""The speed benchmarks run. Their times are not checked."""

from benchmarks import harness
from tests.trees_in_fairseq import toy
from tests.warm_shell import shell


def test_the_two_sides_take_turns_and_the_ratio_is_ours_over_theirs(monkeypatch):
    calls = []
    monkeypatch.setattr(harness, "seconds_of", lambda work: work())
    row = harness.compare("work", lambda: calls.append("o") or 3, "peer", lambda: calls.append("p") or 2, 3)
    assert "".join(calls) == "op" + "op" + "po" + "op"
    assert (row.ratio, row.seconds) == (1.5, 3)


def test_the_tree_suite_trains_its_own_models_and_prints_every_row(tmp_path):
    folder = tmp_path / "data" / "multi30k"
    folder.mkdir(parents=True)
    for split, lines in {"train": slice(8, 24), "valid": slice(4), "test": slice(4, 8)}.items():
        toy.write_lines(folder / f"{split}.en", toy.SENTENCES[lines])
        toy.write_lines(folder / f"{split}.de", [sentence[::-1] for sentence in toy.SENTENCES[lines]])
    # The memory rows, at the paper's size and ten times the length, take too long here.
    program = (
        "import benchmarks.trees as t, benchmarks.__main__ as m; t.peak_megabytes = lambda *_: 1; m.main()"
    )
    flags = "data --only trees --repeats 1 --tree-batches 1 --tree-sentences 4"
    result = shell(f"python -c '{program}' {flags}", tmp_path, shrink=True)
    assert result.returncode == 0, result.stderr
    timed = [
        line.split("|")[1] for line in result.stdout.splitlines() if "| fairseq's `transformer` |" in line
    ]
    assert [work.split()[0] for work in timed] == ["Update", "Update", "Tree", "Tree", "Level-parallel"]
