from unittest import mock

import pytest
import torch
from torch import nn

from benchmarks.tiny_runs import RECURRENT
from fairseq_coherence import load
from fairseq_coherence.compat import precision
from fairseq_coherence.errors import UserError
from tests.commands import fairseq, generate, lines_of, train
from tests.shared_tiny_runs import tiny_runs


@pytest.fixture
def computed_in():
    """The types in which linear layers have computed."""
    seen = set()
    hook = nn.modules.module.register_module_forward_hook(
        lambda module, _, output: seen.add(output.dtype) if isinstance(module, nn.Linear) else None
    )
    yield seen
    hook.remove()


def test_bf16_trains_validates_and_decodes(tmp_path_factory, computed_in, tmp_path, monkeypatch):
    float32_sums = mock.Mock(wraps=precision.Float32Sums)
    monkeypatch.setattr(precision, "Float32Sums", float32_sums)
    common = f"{tiny_runs(tmp_path_factory).recipes} --task recipe_generation --bf16 --batch-size 64"
    model = f"--arch recipe_gru {RECURRENT} --criterion scheduled_sampling --lr 2e-2 --max-update 3"
    first, *_, last = train(f"{common} {model} --disable-validation --save-interval 9 --save-dir {tmp_path}")
    assert float(last["train_loss"]) < float(first["train_loss"]) - 0.05 and float32_sums.call_count == 3
    path = tmp_path / "checkpoint_last.pt"
    fairseq("validate", f"{common} --path {path} --num-workers 0")
    assert lines_of(generate(f"{common} --path {path} --beam 2 --max-len-b 3"))
    assert computed_in == {torch.bfloat16}
    assert next(load(path).models[0].parameters()).dtype == torch.float32


@pytest.mark.parametrize("other", ["--fp16", "--amp"])
def test_two_precisions_are_refused(other):
    with pytest.raises(UserError, match="choose one of --bf16"):
        train(f"corpus --bf16 {other}")
