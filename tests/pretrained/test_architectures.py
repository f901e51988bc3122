"""Each architecture's tokeniser and its own `generate` are the judge of our ids and texts."""

import os
import subprocess
import sys
from argparse import Namespace

import pytest
import torch
from transformers import AutoTokenizer

from fairseq_coherence.data.pretrained_text import PretrainedText
from fairseq_coherence.errors import UserError
from fairseq_coherence.hub.writer import Writer
from fairseq_coherence.models.left_to_right import Stepper
from fairseq_coherence.policy.forks import Branching
from fairseq_coherence.pretrained import network
from fairseq_coherence.pretrained.exporting import save_model
from tests.pretrained.runs import SOURCES, build_model, new_task, typed_batch, written_by_transformers
from tests.pretrained.tiny_models import END, END_OF_TURN, KINDS, POSITIONS, RUSSIAN, UNFORKABLE, saved_model


@pytest.fixture(scope="module", params=[kind for kind in KINDS if kind not in UNFORKABLE])
def untrained(request, corpus, tmp_path_factory):
    folder = saved_model(tmp_path_factory.mktemp(request.param), request.param, spread=20)
    task = new_task(corpus)
    return folder, task, build_model(task, folder)


def greedy(task, model, length=12):
    batch = typed_batch(task, SOURCES)
    generator = task.build_generator([model], Namespace(beam=1, max_len_b=length, min_len=0))
    found = dict(zip(batch["id"].tolist(), task.inference_step(generator, [model], batch), strict=True))
    return [found[row][0]["tokens"][:-1].tolist() for row in range(len(SOURCES))]


def test_the_ids_are_the_tokenisers_own(untrained):
    folder, task, model = untrained
    tokenizer, theirs = AutoTokenizer.from_pretrained(folder), model.hugging_face_model
    source = task.sides.source_ids(SOURCES[0]).tolist()
    target = task.target_ids(RUSSIAN).tolist()
    if tokenizer.chat_template:
        turns = [{"role": "user", "content": SOURCES[0]}, {"role": "assistant", "content": RUSSIAN}]
        assert (
            source[:-1] + target == tokenizer.apply_chat_template(turns)["input_ids"][:-1]
        )  # less a newline
    elif not theirs.config.is_encoder_decoder:
        assert source[:-1] == tokenizer(SOURCES[0]).input_ids
        assert source[:-1] + target == [*tokenizer(f"{SOURCES[0]} {RUSSIAN}").input_ids, END]
    else:
        assert source == tokenizer(SOURCES[0]).input_ids
        labels = tokenizer(text_target=RUSSIAN).input_ids
        labels += [END] * (tokenizer.eos_token_id not in labels)
        inputs = theirs.prepare_decoder_input_ids_from_labels(torch.tensor([labels]))[0].tolist()
        assert [task.pretrained.layout.decoder_start, *target][: len(inputs)] == inputs
    assert task.plain_text(source, "source") == SOURCES[0]
    assert task.plain_text(target, "target") == RUSSIAN


def test_a_greedy_batch_has_the_tokens_that_generate_gives_for_the_export(untrained, tmp_path):
    _, task, model = untrained
    ours = greedy(task, model)
    save_model(model.hugging_face_model, task.pretrained.codec, tmp_path)
    assert ours == written_by_transformers(tmp_path, SOURCES, max_new_tokens=12)[0]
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
        rows, prefixes = rows[kept], torch.cat([prefixes[kept], torch.randint(5, 300, (len(kept), 1))], 1)


@torch.no_grad()
def test_the_blueprint_and_the_weights_rebuild_the_model(untrained, corpus):
    _, task, model = untrained
    other = new_task(corpus)
    other.pretrained = PretrainedText(task.pretrained.blueprint)
    rebuilt = build_model(other, "gone", from_checkpoint=True)
    rebuilt.load_state_dict(model.state_dict())
    task.load_dataset("train")
    inputs = task.dataset("train").collater(list(task.dataset("train")))["net_input"]
    torch.testing.assert_close(rebuilt(**inputs)[0], model(**inputs)[0])


def test_siblings_on_a_shared_prefix_are_scored_as_whole_texts_would_be(untrained):
    folder, task, model = untrained
    assert model.decoder.shares_prefixes == folder.name.startswith(("gpt2", "chat", "opt"))
    if not model.decoder.shares_prefixes:
        return
    task.load_dataset("train")
    policy = task.rollout_policy(model, task.dataset("train").collater(list(task.dataset("train"))))
    torch.manual_seed(0)
    family = policy.roll_out_forks(
        Branching(3, 5.0, lambda tokens: len(tokens) > 6 or tokens[-1] % 3 == 0), 30
    )
    assert len(family.forks) > 9
    results = []
    for policy.shares_prefixes in (True, False):
        steps, ends = policy.fork_log_probs(family, 5.0)
        results.append((steps, ends, torch.autograd.grad(steps.sum() + ends.sum(), list(model.parameters()))))
    torch.testing.assert_close(*results, atol=5e-3, rtol=1e-3)


def built(corpus, folder, kind, **flags):
    task = new_task(corpus)
    return task, build_model(task, saved_model(folder, kind, spread=20), **flags)


def test_a_model_that_cannot_pass_is_refused_by_name(corpus, tmp_path, monkeypatch):
    for kind in UNFORKABLE:
        with pytest.raises(UserError, match=f"is a {kind} model, which --arch pretrained cannot"):
            built(corpus, tmp_path / kind, kind)
    arguments = network.forward_arguments
    monkeypatch.setattr(network, "forward_arguments", lambda model: arguments(model) - {"position_ids"})
    with pytest.raises(UserError, match="is a gpt2 model.* padding or its cache changes its results"):
        built(corpus, tmp_path / "gpt2", "gpt2")  # now without positions, which a padded row needs


def test_any_of_several_end_tokens_ends_a_text(corpus, tmp_path):
    task, model = built(corpus, tmp_path / "base", "gemma3")
    text = greedy(task, model)[0]
    with torch.no_grad():
        output = model.hugging_face_model.lm_head.weight
        output[END_OF_TURN] = 1.01 * output[text[5]]
    ours = greedy(task, model)
    save_model(model.hugging_face_model, task.pretrained.codec, tmp_path)
    assert len(ours[0]) <= 5
    assert ours == written_by_transformers(tmp_path, SOURCES, max_new_tokens=12)[0]


def test_the_languages_can_be_chosen(corpus, tmp_path):
    task, model = built(corpus, tmp_path, "mbart50", src_lang="de_DE", tgt_lang="fr_XX")
    codes = task.pretrained.codec.tokenizer.convert_tokens_to_ids(["de_DE", "fr_XX"])
    assert [task.sides.source_ids("Rain")[0], greedy(task, model)[0][0]] == codes
    with pytest.raises(UserError, match="--tgt-lang fr is no language"):
        built(corpus, tmp_path, "mbart50", tgt_lang="fr")
    with pytest.raises(UserError, match="need a tokeniser with language codes"):
        built(corpus, tmp_path / "t5", "t5", tgt_lang="fr")


@pytest.mark.parametrize(
    ("kind", "source_limit", "room"), [("gpt2", POSITIONS, POSITIONS - 1), ("led", 96, 46)]
)
def test_what_the_model_has_no_positions_for_is_refused(corpus, tmp_path, kind, source_limit, room):
    task, model = built(corpus, tmp_path, kind)
    writer = Writer([model], task, {})
    fitting = "z" * (room - (kind == "gpt2"))  # there, a space comes first
    assert -2000 < writer.score("z", fitting) < 0
    with pytest.raises(UserError, match="tokens, but the model reads"):
        writer.score("z", fitting + "z")
    with pytest.raises(UserError, match=f"the model reads {source_limit}"):
        writer.generate("z" * source_limit)
    assert len(writer.hypotheses("z" * (source_limit - 4))[0].tokens) == (4 if kind == "gpt2" else 47)


def test_loading_asks_for_no_kernels(tmp_path):
    pytest.importorskip("kernels")
    folders = [str(saved_model(tmp_path / kind, kind)) for kind in ("gpt_neo", "mamba")]
    code = (
        "import kernels; asked = []\n"
        "kernels.get_kernel = lambda name, **options: asked.append(name) or open('')\n"
        "from fairseq_coherence.pretrained.loading import load_pretrained\n"
        f"for folder in {folders}: load_pretrained(folder, 'generator', '--pretrained')\n"
        "print(asked)"
    )
    # In a process of its own, since GPT-Neo asks when it is first imported.
    offline = {**os.environ, "HF_HUB_OFFLINE": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], text=True, env=offline) == "[]\n"
