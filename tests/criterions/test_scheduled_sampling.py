import pytest
import torch

from fairseq_coherence.criterions.scheduled_sampling import ScheduledSamplingConfig, sampling_probability
from fairseq_coherence.models.left_to_right import LeftToRightPolicy
from fairseq_coherence.restoring import restore
from tests.commands import train
from tests.recipe_run import GENERATOR, weights


def test_the_share_rises_by_5_percent_every_5_epochs_to_half():
    shares = [sampling_probability(ScheduledSamplingConfig(), epoch, 999) for epoch in (1, 5, 6, 11, 51, 99)]
    assert shares == pytest.approx([0, 0, 0.05, 0.1, 0.5, 0.5])
    assert sampling_probability(ScheduledSamplingConfig(schedule_updates=100), 1, 399) == pytest.approx(0.15)


def test_each_own_token_follows_from_the_mixed_inputs_before_it(recipe_run, monkeypatch):
    task, model = restore(recipe_run.writer)
    task.load_dataset("valid")
    batch = task.dataset("valid").collater(list(task.dataset("valid")))
    gold = batch["net_input"]["prev_output_tokens"]
    monkeypatch.setattr(
        "fairseq_coherence.models.left_to_right.draw", lambda logits, _: logits[:, 4:].argmin(1) + 4
    )
    torch.manual_seed(0)
    mixed = LeftToRightPolicy(model, batch, task.target_dictionary).mix_in_own_tokens(0.3)
    own = model(**{**batch["net_input"], "prev_output_tokens": mixed})[0][:, :-1, 4:].argmin(2) + 4
    changed = (mixed != gold)[:, 1:]
    assert torch.equal(mixed[:, 1:][changed], own[changed])
    assert torch.equal(mixed == 1, gold == 1) and torch.equal(mixed[:, 0], gold[:, 0])
    assert 0.24 < changed.sum() / (gold != 1).sum() < 0.36


def test_it_is_cross_entropy_until_the_first_rise(recipe_run, tmp_path):
    flags = f"{recipe_run.bin} {GENERATOR} --batch-size 128 --lr 1e-2 --max-epoch 2"
    plain = train(f"{flags} --criterion cross_entropy --save-dir {tmp_path}/plain")
    mixed = train(f"{flags} --criterion scheduled_sampling --schedule-epochs 1 --save-dir {tmp_path}/mixed")
    assert [float(log["train_own_tokens"]) for log in mixed if "train_loss" in log] == [0, 0.05]
    assert mixed[0]["valid_loss"] == plain[0]["valid_loss"]
    with pytest.raises(AssertionError):
        torch.testing.assert_close(
            *(weights(tmp_path / run / "checkpoint_last.pt") for run in ("plain", "mixed"))
        )
