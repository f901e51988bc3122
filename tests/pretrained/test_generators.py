import copy
import json
import shutil
from pathlib import Path

import pytest
import torch

from fairseq_coherence import load
from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.criterions.scst_teacher import SelfCriticalConfig, SelfCriticalCriterion
from fairseq_coherence.errors import UserError
from fairseq_coherence.pretrained.loading import load_pretrained
from fairseq_coherence.pretrained.prose import ProseReader
from fairseq_coherence.restoring import restore
from tests.commands import coherence, generate, interactive, lines_of, train
from tests.pretrained.runs import SOURCES, build_model, new_task, typed_batch, written_by_transformers
from tests.pretrained.tiny_models import saved_model
from tests.recipe_run import AT_THE_END
from tests.stories import STORIES, TEXTS, read_dump

RELEASED = Path(__file__).parents[1] / "fixtures" / "v1"


@pytest.fixture(scope="module", params=["gpt2", "t5", "chat"])
def untrained(request, corpus, tmp_path_factory):
    folder = saved_model(tmp_path_factory.mktemp(request.param), request.param)
    task = new_task(corpus)
    return folder, task, build_model(task, folder, dropout=0.1)


@torch.no_grad()
def test_dropout_can_be_retained(untrained):
    _, task, model = untrained
    model = copy.deepcopy(model)
    inputs = {**typed_batch(task, SOURCES)["net_input"], "prev_output_tokens": torch.full((3, 2), 9)}
    expected = model(**inputs)[0]
    torch.testing.assert_close(model(**inputs)[0], expected)
    model.make_generation_fast_(retain_dropout=True)
    assert not torch.allclose(model(**inputs)[0], expected)


def test_a_source_that_spells_a_special_token_stays_text(untrained):
    task = untrained[1]
    plain, spelled = (task.sides.source_ids(text).tolist() for text in ("Stop", "Stop <over> </s> now"))
    assert [number for number in spelled if number < 5] == [number for number in plain if number < 5]
    assert task.plain_text(spelled, "source") == "Stop <over> </s> now"


def test_rewards_get_a_list_s_items_and_no_reasoning(untrained):
    codec = untrained[1].pretrained.codec
    ids = codec.encode_phrase("<think>Go.</think>\n- Go\n- Stop now")
    read = ProseReader(codec, Preparation(tokenizer="prose", lowercase=True), "target").read(ids)
    assert (read.prose, read.words) == (["- Go", "- Stop now"], ["go", ".", "stop", "now"])
    assert codec.decode(ids[read.word_of_token.count(0) :]) == "- Stop now"


def test_rewards_get_prose_and_the_corpus_s_words(untrained):
    codec = untrained[1].pretrained.codec
    ids = codec.encode_targets(["The café closed. Mr. Lee paid 3.5 <over> more"], after_source=True)[0][:-1]
    read = ProseReader(codec, Preparation(tokenizer="prose", lowercase=True), "target").read(ids)
    assert read.prose == ["The café closed.", "Mr. Lee paid 3.5 <over> more"]
    assert read.words[:8] == ["the", "café", "closed", ".", "mr.", "lee", "paid", "3.5"]
    assert set(read.word_of_token) == {0, 4}
    assert codec.decode(ids[: read.word_of_token.count(0)]) == "The café closed."


def test_a_recipe_is_read_as_it_is_typed():
    task = new_task(RELEASED / "recipes", "recipe_generation")
    record = {
        "title": "Tea | Hot",
        "ingredients": ["Water", "tea; loose"],
        "instructions": "Boil\nPour it\nout!",
    }
    assert task.typed_pair(record) == ("Tea , Hot | Water ; tea, loose", "Boil. Pour it out!")
    assert task.typed_source(" Tea|Water;  tea;") == "Tea | Water ; tea"


@pytest.mark.parametrize("kind", ["chat", "t5"])
def test_a_model_is_trained_decoded_tuned_and_exported(corpus, teacher, tmp_path, kind):
    base, checkpoint = saved_model(tmp_path / "base", kind), tmp_path / "checkpoint_last.pt"
    train(
        f"{corpus} --task document_generation --arch pretrained --pretrained {base} --dropout 0 "
        f"--batch-size 3 {AT_THE_END} --lr 1e-2 --clip-norm 1 --max-update 60 --save-dir {tmp_path}"
    )
    shutil.rmtree(base)  # a checkpoint is enough

    task, model = restore(checkpoint)
    task.load_dataset("train")
    cfg = SelfCriticalConfig(
        reward="bleu1+next_step", teacher=teacher, credit="to_go", dump_samples=f"{tmp_path}/dump"
    )
    cfg.kl_weight, cfg.finetune_from_model = 0.1, str(checkpoint)
    batch = task.dataset("train").collater(list(task.dataset("train")))
    SelfCriticalCriterion(cfg, task)(model.train().requires_grad_(), batch)[0].backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
    greedy = {record["source"]: record["greedy"] for record in read_dump(tmp_path / "dump")}
    assert [greedy[source]["text"] for source in SOURCES] == TEXTS
    rewards = [greedy[source]["rewards"] for source in SOURCES]
    assert [each["bleu1"] for each in rewards] == pytest.approx([1, 1, 1])
    scores = load(teacher).score(list(STORIES.values()), SOURCES)
    assert [each["next_step"] for each in rewards] == pytest.approx(scores, abs=1e-4)

    decoding = f"{corpus} --task document_generation --path {checkpoint} --beam 2"
    output = generate(f"{decoding} --gen-subset train") if kind == "chat" else interactive(decoding, SOURCES)
    for line, expected in (("S", SOURCES), ("H", TEXTS)):
        assert [text for (text,) in lines_of(output, line).values()] == expected
    assert (
        load(checkpoint).generate(SOURCES, guide=teacher, guide_candidates=2, guide_weight=50, seed=1)
        == TEXTS
    )

    for _ in range(2):  # an export replaces an earlier one
        assert coherence(f"export {checkpoint} --destdir {base}").code == 0
    assert written_by_transformers(base, SOURCES, max_new_tokens=40)[1] == TEXTS
    (base / "notes.txt").touch()
    assert "other files, such as notes.txt" in coherence(f"export {checkpoint} --destdir {base}").err


def test_only_a_pretrained_model_is_exported(tmp_path):
    result = coherence(f"export {RELEASED}/recipe_gru.pt --destdir {tmp_path}/out")
    assert result.code == 2 and "not trained with --arch pretrained" in result.err


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (None, "has no config.json"),
        ({"model_type": "bert"}, "a bert model, which does not write text"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "code from its own repository"),
        ({"model_type": "gpt2"}, "cannot be loaded"),
    ],
)
def test_a_folder_that_holds_no_generator_is_refused(tmp_path, config, message):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    if config:
        (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=message):
        load_pretrained(str(tmp_path), "generator", "--pretrained")
    assert not (tmp_path / "ran").exists()


def test_without_a_network_the_error_says_what_to_get(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(UserError, match="hf download google-t5/t5-small"):
        load_pretrained("google-t5/t5-small", "generator", "--pretrained")
