"""The examples' scripts and hydra files run, with tiny models."""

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
