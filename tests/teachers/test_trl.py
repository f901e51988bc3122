import runpy
from statistics import fmean

import pytest
import torch

from fairseq_coherence import load
from tests.commands import USER_DIR


def test_the_example_trains_with_the_real_grpo_trainer(
    next_step_checkpoint, tiny_tokenizer, tmp_path, monkeypatch
):
    pytest.importorskip("trl")
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(1)
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 64, "bos_token_id": 1, "eos_token_id": 1}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=len(tiny_tokenizer), **sizes))
    with torch.no_grad():  # one token in a few is a full stop, so that completions have sentences
        model.transformer.ln_f.bias[0] = 10
        model.lm_head.weight[tiny_tokenizer.convert_tokens_to_ids("."), 0] = 0.4
    model.save_pretrained(tmp_path / "model"), tiny_tokenizer.save_pretrained(tmp_path / "model")
    (tmp_path / "prompts").write_text("Leek soup | leeks; stock\nPear cake | pears; flour\n")

    build_trainer = runpy.run_path(str(USER_DIR.parent / "examples/trl/grpo.py"))["build_trainer"]
    flags = f"--model {tmp_path}/model --output-dir {tmp_path}/out --steps 3 --max-tokens 16 --lr 1e-2"
    trainer = build_trainer([str(next_step_checkpoint), f"{tmp_path}/prompts", *flags.split()])
    reward, calls = type(trainer.reward_funcs[0]), []
    call = reward.__call__
    monkeypatch.setattr(reward, "__call__", lambda self, **given: calls.append(given) or call(self, **given))
    trainer.train()

    logged = [log["rewards/next_step/mean"] for log in trainer.state.log_history if "reward" in log]
    ours = load(next_step_checkpoint).as_reward()
    expected = [fmean(call(ours, given["prompts"], given["completions"])) for given in calls]
    assert len(logged) == 3 and logged == pytest.approx(expected, abs=1e-4) and min(logged) > -8
    assert not torch.equal(trainer.model.lm_head.weight, model.lm_head.weight)


def test_the_reward_follows_the_trainers_device_unless_the_teacher_was_placed(
    next_step_checkpoint, monkeypatch
):
    state = pytest.importorskip("accelerate").PartialState(cpu=True)
    monkeypatch.setattr(state, "device", torch.device("meta"))
    free, placed = load(next_step_checkpoint), load(next_step_checkpoint).to("cpu")
    for teacher in (free, placed):
        teacher.as_reward()(prompts=[], completions=[])
    assert (free.device.type, placed.device.type) == ("meta", "cpu")
