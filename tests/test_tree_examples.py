"""The examples' scripts and hydra files run, with tiny models."""

import runpy
from itertools import accumulate
from string import ascii_lowercase

import pytest
import torch

from tests import toy
from tests.commands import IS_MAKERS_FAIRSEQ
from tests.warm_shell import ROOT, shell


@pytest.mark.parametrize(
    ("example", "files", "printed"),
    [
        ("reordering", "train.en", "exact_match"),
        ("infilling", "train.en", "beach ."),
        ("translation", "train.de train.en", "insertion + coaching, beam 5, rescored"),
    ],
)
def test_run_script(tmp_path, example, files, printed):
    toy.write_lines(tmp_path / "train.en", toy.SENTENCES[:60])
    toy.write_lines(tmp_path / "train.de", [sentence[::-1] for sentence in toy.SENTENCES[:60]])
    result = shell(f"{ROOT}/examples/{example}/run.sh out {files}", tmp_path, shrink=True)
    assert result.returncode == 0, result.stderr
    assert printed in result.stdout


@pytest.mark.parametrize("example", ["reordering", "infilling", "translation"])
def test_hydra_file(tmp_path, sentences, pairs, example):
    sizes = ["decoder_hidden_size=8"]
    if example == "translation":
        sizes = [
            f"{side}_{size}" for side in ("encoder", "decoder") for size in ("layers=1", "ffn_embed_dim=8")
        ]
    add = "+" if IS_MAKERS_FAIRSEQ else "++"
    overrides = " ".join(f"{add}model.{size}" for size in [*sizes, "decoder_embed_dim=8"])
    data = pairs if example == "translation" else sentences
    result = shell(
        f"fairseq-hydra-train --config-dir {ROOT}/examples/{example} --config-name paper task.data={data} "
        f"{overrides} {add}task.max_target_positions=12 optimization.max_epoch=1 "
        f"checkpoint.save_dir={tmp_path}/saved",
        tmp_path,
    )
    assert result.returncode == 0, result.stderr
    saved = torch.load(tmp_path / "saved" / "checkpoint_best.pt")["model"]
    assert ("network.end_head.bias" in saved) == (example == "translation")


def test_the_planning_script_scores_its_systems_and_draws_the_order(tmp_path):
    result = shell(
        f"UPDATES=2 {ROOT}/examples/planning/run.sh out stars learned best_order", tmp_path, shrink=True
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("exact_match") == 2 and "500 trees" in result.stdout
    forwards, backwards = (tmp_path / "out/text" / name for name in ("test.tgt", "test.best"))
    assert (tmp_path / "out/reordered/bin/test.best").read_text() == backwards.read_text()
    assert forwards.read_text().split()[:5] == backwards.read_text().split()[4::-1]
    refused = shell(f"{ROOT}/examples/planning/run.sh out stars lerned", tmp_path)
    assert refused.returncode == 2 and "not lerned" in refused.stderr


def solve_stars(question):
    parents = dict(edge.split(">")[::-1] for edge in question[:-2])
    path = [question[-1].removeprefix("to")]
    while f"from{path[0]}" != question[-2]:
        path.insert(0, parents[path[0]])
    return path


def solve_nested(question):
    return [eval("(".join(question[at:]) + ")" * (9 - at)) % 3 for at in range(10)]


def solve_ripples(question):
    [start] = [at for at, word in enumerate(question) if "=" in word]
    steps = [int(word[1]) for word in question]
    leftwards, rightwards = accumulate(steps[start::-1]), accumulate(steps[start:])
    return [value % 3 for value in [*list(leftwards)[:0:-1], *rightwards]]


@pytest.mark.parametrize("solve", [solve_stars, solve_nested, solve_ripples])
def test_planning_answers_are_right_and_held_out(solve):
    task = solve.__name__.removeprefix("solve_")
    splits = runpy.run_path(ROOT / "examples/planning/generate.py")["draw_splits"](task, 3000, seed=1)
    for question, answer, best_order in splits["test"]:
        assert [word.lstrip(ascii_lowercase) for word in answer] == list(map(str, solve(question)))
        assert sorted(best_order) == list(range(len(set(answer))))
    train, valid, test = (
        {tuple(each.question) for each in splits[name]} for name in ("train", "valid", "test")
    )
    assert (len(valid), len(test)) == (200, 500) and not valid & test and not train & (valid | test)
