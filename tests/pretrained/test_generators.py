import json
import shutil
import sys
from argparse import Namespace
from pathlib import Path

import pytest
import torch
from fairseq import tasks
from omegaconf import OmegaConf

from fairseq_coherence import load
from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.criterions.scst_teacher import SelfCriticalConfig, SelfCriticalCriterion
from fairseq_coherence.data.pretrained_text import PretrainedText
from fairseq_coherence.errors import UserError
from fairseq_coherence.models.left_to_right import Stepper
from fairseq_coherence.pretrained.loading import load_pretrained
from fairseq_coherence.pretrained.prose import ProseReader
from fairseq_coherence.restoring import restore
from tests.commands import coherence, generate, interactive, lines_of, train
from tests.recipe_run import AT_THE_END, TEACHER
from tests.stories import STORIES, TEXTS, prepare_stories, read_dump

transformers = pytest.importorskip("transformers")

RELEASED = Path(__file__).parents[1] / "fixtures" / "v1"
POSITIONS = 64
SOURCES = list(STORIES)


def tokenizer_for(kind):
    from tokenizers import ByteLevelBPETokenizer, processors

    learned = ByteLevelBPETokenizer()
    learned.train_from_iterator(
        [*SOURCES, *TEXTS],
        min_frequency=1,
        special_tokens=["<pad>", "</s>"],
        vocab_size=310,
        show_progress=False,
    )
    if kind != "gpt2":
        learned.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=learned._tokenizer, eos_token="</s>", pad_token="<pad>"
    )


def random_model(kind, spread):
    """With 320 rows of output, so that some are no token. `spread` scales the first weights."""
    common = {"vocab_size": 320, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 1}
    if kind == "gpt2":
        sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": POSITIONS}
        config = transformers.GPT2Config(**common, **sizes, initializer_range=0.02 * spread)
        return transformers.GPT2LMHeadModel(config)
    common["decoder_start_token_id"] = 0
    if kind == "t5":  # with an output layer of its own, as Flan-T5 has
        sizes = {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2}
        config = transformers.T5Config(**common, **sizes, tie_word_embeddings=False)
        model = transformers.T5ForConditionalGeneration(config)
        model.lm_head.weight = torch.nn.Parameter(torch.randn(320, 32) / 6)
        return model
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    config = transformers.BartConfig(
        **common, **sizes, d_model=32, init_std=0.02 * spread, forced_eos_token_id=None
    )
    return transformers.BartForConditionalGeneration(config)


def saved_model(folder, kind, spread=1):
    torch.manual_seed(0)
    random_model(kind, spread).save_pretrained(folder)
    tokenizer_for(kind).save_pretrained(folder)
    return folder


def new_task(corpus, name="document_generation"):
    return tasks.setup_task(OmegaConf.create({"_name": name, "data": str(corpus)}))


def build_model(task, folder, from_checkpoint=False):
    cfg = OmegaConf.create({"_name": "pretrained", "pretrained": str(folder)})
    return task.build_model(cfg, from_checkpoint).eval()


def typed_batch(task, lines):
    dataset = task.build_dataset_for_inference(*task.get_interactive_tokens_and_lengths(lines, None))
    return dataset.collater(list(dataset))


def written_by_transformers(folder, source, **options):
    loaded = load_pretrained(str(folder), "generator", "--pretrained")
    inputs = loaded.tokenizer(source, return_tensors="pt", return_token_type_ids=False)
    ids = loaded.model.generate(**inputs, do_sample=False, **options)[0].tolist()
    return ids[
        1 if loaded.model.config.is_encoder_decoder else inputs["input_ids"].size(1) :
    ], loaded.tokenizer


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return prepare_stories(tmp_path_factory.mktemp("stories"))


@pytest.fixture(scope="module")
def teacher(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    train(f"{corpus} {TEACHER} --order next_step --max-update 2 {AT_THE_END} --save-dir {folder}")
    return str(folder / "checkpoint_last.pt")


@pytest.fixture(scope="module", params=["gpt2", "t5", "bart"])
def untrained(request, corpus, tmp_path_factory):
    """Weights that are large enough for each token to depend on the source and on its position."""
    folder = saved_model(tmp_path_factory.mktemp(request.param), request.param, spread=20)
    task = new_task(corpus)
    return folder, task, build_model(task, folder)


def test_a_greedy_batch_has_the_tokens_of_transformers_generate(untrained):
    folder, task, model = untrained
    batch = typed_batch(task, SOURCES)
    generator = task.build_generator([model], Namespace(beam=1, max_len_b=12, min_len=0))
    found = dict(zip(batch["id"].tolist(), task.inference_step(generator, [model], batch), strict=True))
    ours = [found[row][0]["tokens"][:12].tolist() for row in range(3)]
    assert ours == [written_by_transformers(folder, source, max_new_tokens=12)[0] for source in SOURCES]
    assert len(set(map(tuple, ours))) > 1


@torch.no_grad()
def test_the_cache_follows_any_choice_of_rows(untrained):
    _, task, model = untrained
    inputs = typed_batch(task, SOURCES)["net_input"]
    stepper, rows = Stepper(model, model.encoder(**inputs)), torch.arange(3)
    prefixes = torch.full((3, 1), task.target_dictionary.eos())
    torch.manual_seed(0)
    for kept in map(torch.tensor, ([0, 1, 2], [2, 0, 0, 1], [1, 0, 3, 2], [0, 1], [1])):
        whole = model(inputs["src_tokens"][rows], None, prefixes)[0][:, -1]
        torch.testing.assert_close(stepper.logits(prefixes), whole, atol=1e-3, rtol=1e-3)
        stepper.keep(kept)
        rows, prefixes = rows[kept], torch.cat([prefixes[kept], torch.randint(2, 300, (len(kept), 1))], 1)


@torch.no_grad()
def test_the_blueprint_and_the_weights_rebuild_the_model(untrained, corpus):
    _, task, model = untrained
    other = new_task(corpus)
    other.pretrained = PretrainedText(task.pretrained.blueprint)
    rebuilt = build_model(other, "gone", from_checkpoint=True)
    rebuilt.load_state_dict(model.state_dict())
    task.load_dataset("train")
    inputs = task.dataset("train").collater(list(task.dataset("train")))["net_input"]
    expected = model(**inputs)[0]
    torch.testing.assert_close(rebuilt(**inputs)[0], expected)
    rebuilt.make_generation_fast_(retain_dropout=True)
    assert not torch.allclose(rebuilt(**inputs)[0], expected)


def test_rewards_get_prose_and_the_corpus_s_words(untrained):
    codec = untrained[1].pretrained.codec
    ids = codec.encode_targets(["The café closed. Mr. Lee paid 3.5 </s> more"], after_source=True)[0][:-1]
    read = ProseReader(codec, Preparation(tokenizer="prose", lowercase=True), "target").read(ids)
    assert read.prose == ["The café closed.", "Mr. Lee paid 3.5 </s> more"]
    assert read.words[:8] == ["the", "café", "closed", ".", "mr.", "lee", "paid", "3.5"]
    assert set(read.word_of_token) == {0, 4}
    assert codec.decode(ids[: read.word_of_token.count(0)]) == "The café closed."


def test_a_causal_model_stops_where_its_positions_do(corpus, tmp_path):
    task = new_task(corpus)
    model = build_model(task, saved_model(tmp_path, "gpt2", spread=20))
    batch = typed_batch(task, ["z" * (POSITIONS - 4)])
    generator = task.build_generator([model], Namespace(beam=1))
    assert len(task.inference_step(generator, [model], batch)[0][0]["tokens"]) == 5
    with pytest.raises(UserError, match=f"the model reads {POSITIONS}"):
        task.inference_step(generator, [model], typed_batch(task, ["z" * POSITIONS]))


def test_a_recipe_is_read_as_it_is_typed():
    task = new_task(RELEASED / "recipes", "recipe_generation")
    record = {
        "title": "Tea | Hot",
        "ingredients": ["Water", "tea; loose"],
        "instructions": "Boil\nPour it\nout!",
    }
    assert task.typed_pair(record) == ("Tea , Hot | Water ; tea, loose", "Boil. Pour it out!")
    assert task.typed_source(" Tea|Water;  tea;") == "Tea | Water ; tea"


@pytest.mark.parametrize("kind", ["gpt2", "t5"])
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
    output = generate(f"{decoding} --gen-subset train") if kind == "gpt2" else interactive(decoding, SOURCES)
    for line, expected in (("S", SOURCES), ("H", TEXTS)):
        assert [text for (text,) in lines_of(output, line).values()] == expected
    assert (
        load(checkpoint).generate(SOURCES, guide=teacher, guide_candidates=2, guide_weight=50, seed=1)
        == TEXTS
    )

    for _ in range(2):  # an export replaces an earlier one
        assert coherence(f"export {checkpoint} --destdir {base}").code == 0
    ids, tokenizer = written_by_transformers(base, SOURCES[0], max_new_tokens=40)
    assert tokenizer.decode(ids, skip_special_tokens=True).strip() == TEXTS[0]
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


def test_without_a_network_or_the_extra_the_error_says_what_to_get(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(UserError, match="hf download google-t5/t5-small"):
        load_pretrained("google-t5/t5-small", "generator", "--pretrained")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UserError, match=r"pip install 'fairseq-coherence\[pretrained\]'"):
        load_pretrained("google-t5/t5-small", "generator", "--pretrained")
