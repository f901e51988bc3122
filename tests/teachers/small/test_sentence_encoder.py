import shutil

import pytest
import torch

from fairseq_coherence import load
from fairseq_coherence.errors import UserError
from fairseq_coherence.pretrained.loading import folder_revision
from fairseq_coherence.teachers.small.pretrained_embedding import SentenceEncoder
from tests.commands import coherence, train
from tests.pretrained.runs import full_disk
from tests.recipe_run import weights
from tests.teachers.conftest import NEXT_STEP


@pytest.fixture(scope="module")
def encoder(tiny_tokenizer, tmp_path_factory):
    from transformers import BertConfig, BertModel

    folder = tmp_path_factory.mktemp("encoder")
    torch.manual_seed(1)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    BertModel(BertConfig(vocab_size=len(tiny_tokenizer), **sizes)).save_pretrained(folder)
    tiny_tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def flags(recipe_run, encoder, tmp_path_factory):
    """Of a run on documents that have no source."""
    corpus = tmp_path_factory.mktemp("instructions")
    source = f"{recipe_run.folder}/recipes.jsonl --text-field instructions"
    assert coherence(f"prepare documents {source} --destdir {corpus}").code == 0
    return f"{corpus} {NEXT_STEP} --sentence-encoder {encoder}"


@pytest.fixture(scope="module")
def frozen(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    train(f"{flags} --sentence-cache {folder}/cache --max-update 30 --save-dir {folder}")
    return folder / "checkpoint_best.pt"


def test_a_frozen_encoder_is_named_but_not_stored(frozen, encoder, recipe_run):
    state = torch.load(frozen, weights_only=True)
    assert state["task_state"]["sentence_encoder"] == {
        "name": str(encoder),
        "revision": folder_revision(encoder),
    }
    assert not any("finetuned" in name for name in state["model"])
    teacher, text = load(frozen), ["Peel and slice the carrots.", "Serve hot."]
    (alone,), batched = (
        teacher.score([text]),
        teacher.score([" ".join(text), " ".join(text).lower(), "é 猫."]),
    )
    assert alone == pytest.approx(batched[0], abs=1e-4) and alone != pytest.approx(batched[1], abs=1e-4)
    refused = coherence(f"sort --teacher {frozen} {recipe_run.bin}/test.ref --src {recipe_run.bin}/test.ref")
    assert refused.code == 2 and "no source" in refused.err
    rows = coherence(f"audit --teacher {frozen} --ref {recipe_run.bin}/test.ref --json").json()
    assert rows["reversed"]["share"] < 70


def test_cached_sentences_are_not_embedded_again(frozen, flags, encoder, tmp_path, monkeypatch):
    embedded, embed = [], SentenceEncoder.embed
    monkeypatch.setattr(
        SentenceEncoder, "embed", lambda self, texts: embedded.extend(texts) or embed(self, texts)
    )
    shutil.copy(frozen.with_name("cache"), tmp_path)
    run = f"{flags} --sentence-cache {tmp_path}/cache --max-update 2 --save-dir {tmp_path}/run"
    with pytest.raises(UserError, match="made with another encoder"):
        train(f"{run} --sentence-encoder {shutil.copytree(encoder, tmp_path / 'other')}")
    train(f"{run} --disable-validation")
    assert embedded == []


def test_fine_tuning_starts_from_a_frozen_teacher_and_stores_the_encoder(frozen, flags, tmp_path):
    start = f"--finetune-sentence-encoder --finetune-from-model {frozen}"
    train(f"{flags} {start} --max-update 2 --save-dir {tmp_path}")
    tuned, before = (
        load(path).network.embedding.encoder.model.encoder.layer[0].output.dense.weight
        for path in (tmp_path / "checkpoint_last.pt", frozen)
    )
    assert 0 < (tuned - before).abs().max() < 0.03
    assert any("finetuned" in name for name in weights(tmp_path / "checkpoint_last.pt"))


def test_recipes_are_read_as_typed(recipe_run, encoder, tmp_path):
    train(f"{recipe_run.bin} {NEXT_STEP} --sentence-encoder {encoder} --max-update 1 --save-dir {tmp_path}")
    source = load(tmp_path / "checkpoint_last.pt").reader.source("Leek Soup | leeks; 1 cup stock")
    assert source.head.text == "Leek Soup" and [len(item.words) for item in source.items] == [1, 1]


def opened(folder, revision=None):
    return SentenceEncoder.load({"name": str(folder), "revision": revision})


def test_an_encoder_whose_folder_has_changed_is_refused_with_its_cache(encoder, tmp_path):
    folder = shutil.copytree(encoder, tmp_path / "encoder")
    first = opened(folder)
    first.cached(["Serve hot."])
    first.save_cache(tmp_path / "cache")
    (folder / "notes.txt").write_text("This changes nothing.")
    opened(folder, first.identity["revision"]).load_cache(tmp_path / "cache")

    torch.nn.init.normal_(first.model.get_input_embeddings().weight)
    first.model.save_pretrained(folder)
    with pytest.raises(UserError, match="has changed since the teacher was trained"):
        opened(folder, first.identity["revision"])
    with pytest.raises(UserError, match="before the encoder changed"):
        opened(folder).load_cache(tmp_path / "cache")


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("T5EncoderModel", {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2}),
        ("XLNetModel", {"d_model": 16, "d_inner": 16, "n_layer": 2, "n_head": 2}),
    ],
)
def test_other_kinds_of_encoder_embed_a_sentence_alike_in_any_batch(tiny_tokenizer, tmp_path, name, sizes):
    import transformers

    kind = getattr(transformers, name)
    kind(kind.config_class(vocab_size=len(tiny_tokenizer), **sizes)).save_pretrained(tmp_path)
    tiny_tokenizer.save_pretrained(tmp_path)
    batch = opened(tmp_path).embed(["Serve hot.", "Peel and slice the carrots."])
    torch.testing.assert_close(opened(tmp_path).embed(["Serve hot."])[0], batch[0], atol=1e-4, rtol=1e-4)
    assert not torch.allclose(batch[0], batch[1], atol=1e-2)


def test_a_sentence_past_the_encoder_s_positions_is_read_to_its_end(encoder):
    start = "Peel the carrots " * 400
    served, sliced = opened(encoder).embed([start + "serve hot " * 50, start + "slice " * 100])
    assert not torch.allclose(served, sliced, atol=1e-2)


def test_a_full_disk_keeps_the_old_cache(encoder, tmp_path):
    reader = opened(encoder)
    reader.cached(["Serve hot."])
    reader.save_cache(tmp_path / "cache")
    before = (tmp_path / "cache").read_bytes()
    reader.cached([f"Serve {'hot ' * count}" for count in range(200)])
    with full_disk(10_000), pytest.raises(UserError, match=r"cannot write .*cache: File too large"):
        reader.save_cache(tmp_path / "cache")
    assert (tmp_path / "cache").read_bytes() == before
