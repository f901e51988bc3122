"""Each route of examples/hugging_face, for a few steps on a tiny chat model."""

import json
import math
import runpy
from pathlib import Path
from unittest import mock

import pytest
import torch

from fairseq_coherence import load
from fairseq_coherence.pretrained.loading import load_pretrained
from tests.pretrained.tiny_models import saved_model
from tests.warm_shell import ROOT, shell

TEACHER = Path(__file__).parents[1] / "fixtures" / "v1" / "next_step.pt"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It writes a few words and many full stops, so that its texts have sentences."""
    folder = saved_model(tmp_path_factory.mktemp("chat"), "chat", spread=3)
    loaded = load_pretrained(str(folder), "generator", "--pretrained")
    favoured = loaded.tokenizer(" Ann.", add_special_tokens=False).input_ids
    with torch.no_grad():
        loaded.model.get_input_embeddings().weight[:, 0] = 1
        loaded.model.lm_head.weight[favoured, 0] = 1.1
    loaded.model.save_pretrained(folder)
    return folder


@pytest.fixture
def prompts(tmp_path):
    (tmp_path / "prompts.txt").write_text("".join(f"Tell story {number}.\n" for number in range(12)))
    return tmp_path / "prompts.txt"


def test_guiding_asks_the_teacher_about_the_user_s_turn(model, capsys):
    main = runpy.run_path(str(ROOT / "examples/hugging_face/guide.py"))["main"]
    kind = type(load(TEACHER))
    with mock.patch.object(kind, "next_log_probs", autospec=True, side_effect=kind.next_log_probs) as asking:
        main(["Tell a story.", *f"--model {model} --teacher {TEACHER} --max-tokens 20".split()])
    assert {source for call in asking.call_args_list for source in call.args[1]} == {"Tell a story."}
    plain, guided = capsys.readouterr().out.removeprefix("plain:").split("guided:")
    assert plain.strip() and guided.strip()


def test_dpo_trains_on_pairs_that_the_teacher_ranked(model, prompts, tmp_path):
    pytest.importorskip("trl")
    build_trainer = runpy.run_path(str(ROOT / "examples/trl/dpo.py"))["build_trainer"]
    torch.manual_seed(1)
    flags = f"--model {model} --teacher {TEACHER} --output-dir {tmp_path}/out --steps 2 --max-tokens 16"
    trainer = build_trainer([str(prompts), *flags.split()])
    before = trainer.model.lm_head.weight.clone()
    trainer.train()
    assert trainer.state.log_history[0]["loss"] == pytest.approx(math.log(2), abs=1e-3)
    assert not torch.equal(trainer.model.lm_head.weight, before)
    pair = json.loads((tmp_path / "out" / "pairs.jsonl").read_text().splitlines()[0])
    chosen, rejected = load(TEACHER).score([pair["chosen"], pair["rejected"]], [pair["prompt"]] * 2)
    assert chosen > rejected


def test_adapters_learn_from_prompts_alone_and_are_exported(model, prompts, tmp_path):
    settings = f"MODEL={model} TEACHER={TEACHER} UPDATES=2"
    result = shell(f"{settings} {ROOT}/examples/hugging_face/adapters.sh out {prompts}", tmp_path)
    assert result.returncode == 0, result.stderr[-3000:]
    before, after = (
        load_pretrained(str(folder), "generator", "--pretrained").model.state_dict()
        for folder in (model, tmp_path / "out" / "model")
    )
    changed = {name.split(".")[-2] for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"q_proj", "v_proj"}
