"""--lora-rank, and what a run takes over from the checkpoint that it starts from."""

import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from fairseq_coherence import load
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.checkpoints import inspect_checkpoint, saved_settings
from fairseq_coherence.pretrained.adapters import Adapters
from fairseq_coherence.pretrained.loading import Pretrained
from fairseq_coherence.restoring import restore
from fairseq_coherence.teachers.scores import KINDS
from tests.commands import coherence, fairseq, generate, lines_of, train
from tests.pretrained.runs import SOURCES, build_model, full_disk, new_task, written_by_transformers
from tests.pretrained.tiny_models import saved_model
from tests.recipe_run import AT_THE_END, weights
from tests.stories import TEXTS

V1 = Path(__file__).parents[1] / "fixtures" / "v1"
RUN = f"--task document_generation --arch pretrained --dropout 0 --batch-size 3 --lr 1e-2 {AT_THE_END}"


@pytest.fixture(scope="module", params=["chat", "t5"])
def adapted(request, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapted")
    base = saved_model(folder / "base", request.param, spread=5)
    GenerationConfig.from_pretrained(base, num_beams=3, repetition_penalty=3.0).save_pretrained(base)
    flags = f"{corpus} {RUN} --pretrained {base} --lora-rank 2"
    train(f"{flags} --max-update 6 --save-dir {folder}")
    return base, flags, folder / "checkpoint_last.pt"


def test_a_checkpoint_holds_the_adapters_alone_and_resumes(adapted, tmp_path):
    _, flags, checkpoint = adapted
    for updates in (3, 6):
        train(f"{flags} --max-update {updates} --save-dir {tmp_path}")
    stored = weights(checkpoint)
    assert stored and all(".lora_" in name for name in stored)
    torch.testing.assert_close(weights(tmp_path / "checkpoint_last.pt"), stored, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("other", ["--lora-rank 4", "--chat-template off"])
def test_a_flag_that_the_checkpoint_would_overrule_is_refused(adapted, other, tmp_path):
    _, flags, checkpoint = adapted
    with pytest.raises(UserError, match=f"was trained with {other.split()[0]}"):
        train(f"{flags} {other} --finetune-from-model {checkpoint} --max-update 1 --save-dir {tmp_path}")


@torch.no_grad()
def test_without_its_adapters_the_model_is_the_published_one(adapted):
    task, model = restore(adapted[2])
    task.load_dataset("train")
    inputs = task.dataset("train").collater(list(task.dataset("train")))["net_input"]
    published = task.starting_model()(**inputs)[0]
    with model.without_adapters():
        torch.testing.assert_close(model(**inputs)[0], published)
    assert not torch.allclose(model(**inputs)[0], published, atol=1e-2)


def test_both_exports_write_the_checkpoint_s_texts(adapted, corpus, tmp_path):
    import peft

    base, _, checkpoint = adapted
    output = generate(
        f"{corpus} --task document_generation --path {checkpoint} --gen-subset train --beam 1 "
        "--max-len-b 10 --min-len 0"
    )
    ours = [text for (text,) in lines_of(output).values()]

    def texts(folder, model=None):
        written = written_by_transformers(folder, SOURCES, model, max_new_tokens=10)[1]
        return [" ".join(text.split()) for text in written]

    assert coherence(f"export {checkpoint} --destdir {tmp_path}/merged").code == 0
    assert ours == texts(tmp_path / "merged") != texts(base)
    record = coherence(f"export {checkpoint} --adapter --destdir {tmp_path}/alone --json").json()
    assert "adapter_model.safetensors" in record["files"] and "model.safetensors" not in record["files"]
    printed = coherence(f"export {checkpoint} --adapter --destdir {tmp_path}/alone").out.splitlines()[1]
    model = eval(
        printed, {record["class"]: getattr(peft, record["class"]), "GenerationConfig": GenerationConfig}
    )
    assert ours == texts(None, Pretrained(model, AutoTokenizer.from_pretrained(tmp_path / "alone"), None))


def test_a_merged_export_keeps_the_precision_of_its_base(corpus, tmp_path):
    base = saved_model(tmp_path / "base", "gpt2")
    AutoModelForCausalLM.from_pretrained(base, dtype=torch.bfloat16).save_pretrained(base)
    train(f"{corpus} {RUN} --pretrained {base} --lora-rank 2 --max-update 1 --save-dir {tmp_path}")
    assert coherence(f"export {tmp_path}/checkpoint_last.pt --destdir {tmp_path}/out").code == 0
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "out", dtype="auto").dtype == torch.bfloat16
    assert len({(folder / "model.safetensors").stat().st_size for folder in (base, tmp_path / "out")}) == 1


def test_a_pattern_of_pefts_picks_the_language_models_layers_alone():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "head_dim": 8}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2}
    text = sizes | {"vocab_size": 50, "vocab_size_per_layer_input": 50, "hidden_size_per_layer_input": 4}
    text |= {
        "global_head_dim": 8,
        "num_hidden_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"],
    }
    vision = sizes | {"num_hidden_layers": 1, "position_embedding_size": 16}
    config = AutoConfig.for_model("gemma4", text_config=text, vision_config=vision, audio_config=None)
    model = AutoModelForCausalLM.from_config(config)
    wrapped = Adapters.for_model(model, "some/name", 2).add_to(model)
    adapted = [name for name, _ in wrapped.named_modules() if name.endswith("lora_A")]
    assert len(adapted) == 4 and all("language_model" in name for name in adapted)


def test_adapters_learn_from_a_teacher_with_no_other_flag_and_log_its_findings(corpus, teacher, tmp_path):
    flags = f"{corpus} --task document_generation --arch pretrained --criterion scst_teacher --max-update 1"
    flags += f" --pretrained {saved_model(tmp_path / 'base', 'gpt2')} --teacher {teacher} --lora-rank 2"
    flags += " --log-format json --num-workers 0"
    for name, typed, expected in [
        ("default", "", (1.5e-3, "polynomial_decay")),
        ("own", "--lr 0.5 --lr-scheduler fixed", (0.5, "fixed")),
    ]:
        log = fairseq("train", f"{flags} {typed} --save-dir {tmp_path}/{name}")
        state = inspect_checkpoint(tmp_path / name / "checkpoint_last.pt")
        rate = saved_settings(state, "optimization")["lr"][0]
        assert (rate, saved_settings(state, "lr_scheduler")["_name"]) == expected
        assert all(
            f"train_sample_found_{kind}" in log and f"valid_greedy_found_{kind}" in log for kind in KINDS
        )


def test_adapters_are_refused_on_a_model_that_has_changed(corpus, tmp_path):
    base, checkpoint = saved_model(tmp_path / "base", "gpt2"), tmp_path / "checkpoint_last.pt"
    flags = f"{corpus} {RUN} --pretrained {base} --lora-rank 2 --save-dir {tmp_path}"
    train(f"{flags} --max-update 1")
    saved_model(base, "gpt2", spread=2)
    with pytest.raises(UserError, match="which has changed since"):
        load(checkpoint)
    with pytest.raises(UserError, match="adapters for another revision"):
        train(f"{flags} --max-update 2")
    shutil.rmtree(base)
    with pytest.raises(UserError, match="which is gone"):
        load(checkpoint)


def test_the_chat_template_can_be_turned_off_and_an_export_then_has_none(corpus, tmp_path):
    base = saved_model(tmp_path / "base", "chat")
    train(f"{corpus} {RUN} --pretrained {base} --chat-template off --max-update 1 --save-dir {tmp_path}")
    task, _ = restore(tmp_path / "checkpoint_last.pt")
    assert (
        task.sides.source_ids("Rain").tolist()[:-1] == AutoTokenizer.from_pretrained(base)("Rain").input_ids
    )
    assert not coherence(f"export {tmp_path}/checkpoint_last.pt --destdir {tmp_path}/out --json").json()[
        "chat_template"
    ]
    assert AutoTokenizer.from_pretrained(tmp_path / "out").chat_template is None


def test_a_stored_checkpoint_is_tuned_further_without_the_template_that_it_never_saw(corpus, tmp_path):
    stored = V1 / "pretrained_causal.pt"
    task, model = restore(stored)
    model.hugging_face_model.save_pretrained(tmp_path / "causal")
    task.pretrained.codec.tokenizer.save_pretrained(tmp_path / "causal")
    flags = f"{corpus} {RUN} --pretrained causal --finetune-from-model {stored} --lr 1e-6 --max-update 1"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        with pytest.raises(UserError, match="was trained without --lora-rank"):
            train(f"{flags} --lora-rank 2 --save-dir adapters")
        logs = train(f"{flags} --save-dir further")
    assert float(logs[-1]["train_loss"]) < 0.1
    assert load(tmp_path / "further" / "checkpoint_last.pt").generate(SOURCES) == TEXTS


def test_a_corpus_of_prompts_alone_has_empty_texts_and_is_no_use_to_likelihood(tmp_path):
    (tmp_path / "prompts.txt").write_text("".join(f"Tell story {number}.\n" for number in range(30)))
    assert coherence(f"prepare documents {tmp_path}/prompts.txt --prompts --destdir {tmp_path}/bin").code == 0
    task, base = new_task(tmp_path / "bin"), saved_model(tmp_path / "base", "chat")
    build_model(task, base)
    task.load_dataset("train")
    assert not task.has_references and set(task.dataset("train").tgt_sizes) == {1}
    with pytest.raises(UserError, match="has prompts alone"):
        train(f"{tmp_path}/bin {RUN} --pretrained {base} --max-update 1 --save-dir {tmp_path}")


def test_export_says_what_it_cannot_do(tmp_path):
    command = f"export {V1}/pretrained_causal.pt --destdir {tmp_path}/out"
    assert "was trained without --lora-rank" in coherence(f"{command} --adapter").err
    with full_disk(12_000):
        result = coherence(command)
    assert result.code == 2 and f"cannot write {tmp_path}/out: File too large" in result.err
    assert list(tmp_path.iterdir()) == []
