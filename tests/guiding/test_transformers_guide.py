"""`teacher.as_guide`, through transformers' own `generate`."""

import copy
import subprocess
import sys
import zlib
from functools import cache
from pathlib import Path

import pytest
import torch
from transformers import StoppingCriteriaList, StopStringCriteria, TextIteratorStreamer

from fairseq_coherence import load
from fairseq_coherence.errors import UserError
from fairseq_coherence.guiding.transformers_guide import TransformersGuide
from fairseq_coherence.pretrained.loading import load_pretrained
from tests.commands import coherence
from tests.pretrained.tiny_models import END, UNFORKABLE, saved_model
from tests.stories import STORIES, TEXTS

V1 = Path(__file__).parents[1] / "fixtures" / "v1"
SOURCES = list(STORIES)


class Teacher:
    """Its scores are an arbitrary function of what it is asked."""

    reads_source, end_bias = True, None

    def __init__(self):
        self.asked, self.devices = [], []

    def follow(self, device):
        self.devices.append(device)

    def next_log_probs(self, sources, prefixes, candidates):
        rows = list(zip(sources, map(list, prefixes), candidates, strict=True))
        self.asked += rows
        return [-(zlib.crc32(repr(row).encode()) % 1000) / 100 for row in rows]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A model that often writes a full stop, and now and then its end."""

    @cache
    def loaded(kind):
        folder = saved_model(tmp_path_factory.mktemp(kind), kind, spread=10)
        found = load_pretrained(str(folder), "generator", "--pretrained")
        words = found.tokenizer(" Tom Ann ran home", add_special_tokens=False).input_ids
        bias = torch.zeros(320)
        bias[words], bias[found.tokenizer.convert_tokens_to_ids(".")], bias[END] = 6, 7, 4

        def add_bias(model, inputs, output):
            output.logits.add_(bias)

        found.model.register_forward_hook(add_bias)
        return found.model, found.tokenizer

    return loaded


def written(model, tokenizer, sources, guide=None, **options):
    """Each row's new ids, without padding."""
    side = "right" if model.config.is_encoder_decoder else "left"
    if tokenizer.chat_template:
        chats = [[{"role": "user", "content": source}] for source in sources]
        sources = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    inputs = tokenizer(
        sources, padding=True, padding_side=side, return_tensors="pt", return_token_type_ids=False
    )
    ids = model.generate(**inputs, custom_generate=guide, **{"max_new_tokens": 24, **options})
    start = 1 if model.config.is_encoder_decoder else inputs["input_ids"].size(1)
    assert side == "right" or torch.equal(ids[:: len(ids) // len(sources), :start], inputs["input_ids"])
    return [[token for token in row if token != tokenizer.pad_token_id] for row in ids[:, start:].tolist()]


KINDS = ["gpt2", "chat", "opt", "gemma3", "mamba", "t5", "t5gemma", "bart", "led"]


@pytest.mark.parametrize("kind", [*KINDS, "rwkv"])
def test_one_candidate_gives_the_tokens_of_plain_generate(tiny, kind, monkeypatch):
    monkeypatch.setattr("fairseq_coherence.guiding.search.GuidedSearch._is_repeat", lambda *args: False)
    model, tokenizer = tiny(kind)
    options = {"repetition_penalty": 1.3, "min_new_tokens": 3, "use_cache": kind != "rwkv"}
    guided = written(model, tokenizer, SOURCES, TransformersGuide(Teacher(), tokenizer, 1), **options)
    assert guided == written(model, tokenizer, SOURCES, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_on_a_forked_cache_gives_the_texts_of_its_rows_without_a_cache(tiny, kind):
    model, tokenizer = tiny(kind)
    guide = TransformersGuide(Teacher(), tokenizer)
    options = {"repetition_penalty": 1.3, "encoder_no_repeat_ngram_size": 3 * (kind in ("t5", "bart"))}
    batch = written(model, tokenizer, SOURCES, guide, **options)
    assert {source for source, _, _ in guide.teacher.asked} <= set(SOURCES)
    assert batch == [written(model, tokenizer, [s], guide, use_cache=False, **options)[0] for s in SOURCES]
    assert batch != written(model, tokenizer, SOURCES, TransformersGuide(None, tokenizer), **options)


@pytest.mark.parametrize("kind", UNFORKABLE)
def test_a_state_that_cannot_be_forked_is_not_used(tiny, kind):
    model, tokenizer = tiny(kind)
    guide = TransformersGuide(Teacher(), tokenizer)
    without_cache = written(model, tokenizer, SOURCES, guide, max_new_tokens=10, use_cache=False)
    assert written(model, tokenizer, SOURCES, guide, max_new_tokens=10) == without_cache


@pytest.mark.parametrize("kind", ["chat", "t5"])
def test_the_teacher_reads_an_answer_that_the_call_has_begun(tiny, kind):
    model, tokenizer = tiny(kind)
    begun = "Ann ran home. Tom fell."
    if kind == "chat":
        turns = [{"role": "user", "content": SOURCES[0]}, {"role": "assistant", "content": begun}]
        inputs = tokenizer.apply_chat_template(turns, continue_final_message=True, return_tensors="pt")
    else:
        inputs = tokenizer(SOURCES[0], return_tensors="pt")
        inputs["decoder_input_ids"] = tokenizer(
            begun, add_special_tokens=False, return_tensors="pt"
        ).input_ids
    teacher = Teacher()
    model.generate(**inputs, max_new_tokens=12, custom_generate=TransformersGuide(teacher, tokenizer))
    contexts = {(source, *prefix[:2]) for source, prefix, _ in teacher.asked}
    assert contexts == {(SOURCES[0], "Ann ran home.", "Tom fell.")}


def test_the_call_s_lengths_ends_and_criteria_are_honoured(tiny):
    model, tokenizer = tiny("gpt2")
    guide = TransformersGuide(Teacher(), tokenizer)
    exact = written(model, tokenizer, SOURCES, guide, min_new_tokens=17, max_new_tokens=17)
    assert {len(text) for text in exact} == {17} and not any(END in text for text in exact)

    other_end = max(set(exact[0]), key=exact[0].count)
    texts = written(model, tokenizer, SOURCES, guide, eos_token_id=[END, other_end])
    assert any(text[-1] == other_end for text in texts) and not any(other_end in text[:-1] for text in texts)

    stop = StoppingCriteriaList([StopStringCriteria(tokenizer, ["."])])
    texts = tokenizer.batch_decode(written(model, tokenizer, SOURCES, guide, stopping_criteria=stop))
    assert all("." not in text[:-1] for text in texts)


def test_sampling_follows_the_seed_and_the_call_s_limits(tiny):
    model, tokenizer = tiny("gpt2")

    def sampled(seed, **options):
        torch.manual_seed(seed)
        guide = TransformersGuide(Teacher(), tokenizer)
        return written(model, tokenizer, SOURCES, guide, do_sample=True, num_return_sequences=2, **options)

    assert sampled(1) == sampled(1) != sampled(2) and len(set(map(tuple, sampled(1)))) == 6
    assert sampled(1, top_k=1) == sampled(2, top_k=1)


def test_a_model_s_own_beam_gives_way_and_a_requested_one_is_refused(tiny, monkeypatch):
    model, tokenizer = tiny("bart")
    guide = TransformersGuide(Teacher(), tokenizer)
    expected = written(model, tokenizer, SOURCES, guide, encoder_no_repeat_ngram_size=2)
    with pytest.raises(UserError, match="keeps no beam"):
        written(model, tokenizer, SOURCES, guide, num_beams=3)
    monkeypatch.setattr(model.generation_config, "num_beams", 3)
    assert written(model, tokenizer, SOURCES, guide, encoder_no_repeat_ngram_size=2) == expected


def test_what_does_not_fit_is_refused(tiny):
    model, tokenizer = tiny("gpt2")
    guide = TransformersGuide(Teacher(), tokenizer)
    with pytest.raises(UserError, match="candidates must be from 1 to 256"):
        TransformersGuide(Teacher(), tokenizer, 0)
    with pytest.raises(UserError, match="cannot honour output_scores"):
        written(model, tokenizer, SOURCES, guide, return_dict_in_generate=True, output_scores=True)
    for name, value in {"streamer": TextIteratorStreamer(tokenizer), "assistant_model": model}.items():
        with pytest.raises(UserError, match=f"cannot honour {name}"):
            written(model, tokenizer, SOURCES[:1], guide, **{name: value})
    with pytest.raises(UserError, match="1 sources for 3 inputs"):
        written(model, tokenizer, SOURCES, TransformersGuide(Teacher(), tokenizer, sources=["One."]))
    with pytest.raises(UserError, match="padded on the left"):
        model.generate(**tokenizer(SOURCES, padding=True, return_tensors="pt"), custom_generate=guide)


@pytest.mark.parametrize("sampling", [False, True])
@pytest.mark.parametrize("first", ["", " Tom ran home."])
def test_a_model_that_would_write_only_line_breaks_is_led_to_words(tiny, first, sampling):
    model, tokenizer = tiny("gpt2")
    start = len(tokenizer(SOURCES[0]).input_ids)
    opening = tokenizer(first).input_ids
    (line_break,), (stop,) = tokenizer(["\n", "."]).input_ids

    def breaking(ids, scores):
        place = ids.size(1) - start
        if place < len(opening):
            scores[:, opening[place]] += 99
        scores[:, line_break] += 30 * ((ids[:, -1] == line_break) | (ids[:, -1] == stop))
        return scores

    def after_the_opening(guide):
        torch.manual_seed(0)
        options = {"logits_processor": [breaking], "do_sample": sampling}
        return tokenizer.decode(written(model, tokenizer, SOURCES[:1], guide, **options)[0][len(opening) :])

    assert after_the_opening(None).isspace()
    guided = after_the_opening(TransformersGuide(Teacher(), tokenizer))
    assert sum(map(str.isalpha, guided)) > 10 and "\n" * 3 not in guided.rstrip()


def test_a_model_that_would_copy_its_prompt_is_led_away_from_it(tiny):
    model, tokenizer = tiny("gpt2")
    prompt = "Tom ran home to feed the old dog."
    tokens = tokenizer(prompt).input_ids

    def copying(ids, scores):
        scores[:, tokens[ids.size(1) % len(tokens)]] += 99
        return scores

    def continued(guide):
        options = {"logits_processor": [copying], "max_new_tokens": len(tokens)}
        return written(model, tokenizer, [prompt], guide, **options)[0]

    assert continued(None) == tokens
    guided = continued(TransformersGuide(Teacher(), tokenizer))
    assert guided[:3] == tokens[:3] and guided[3] != tokens[3]


def test_a_text_is_not_left_empty_because_its_first_candidates_repeat(tiny, monkeypatch):
    monkeypatch.setattr("fairseq_coherence.guiding.search.GuidedSearch._is_repeat", lambda *args: True)
    model, tokenizer = tiny("gpt2")
    texts = written(model, tokenizer, SOURCES, TransformersGuide(Teacher(), tokenizer))
    assert all(
        any(map(str.isalpha, text)) for text in tokenizer.batch_decode(texts, skip_special_tokens=True)
    )


def test_a_stopping_criterion_that_counts_its_calls_is_refused(tiny):
    class Counting:
        calls = 0

        def __call__(self, ids, scores, **_):
            self.calls += 1
            return torch.full([len(ids)], self.calls > 9)

    model, tokenizer = tiny("gpt2")
    guide = TransformersGuide(Teacher(), tokenizer)
    with pytest.raises(UserError, match="cannot honour Counting"):
        written(model, tokenizer, SOURCES, guide, stopping_criteria=[Counting()])


def test_each_input_keeps_its_own_stopping_criterion(tiny):
    model, tokenizer = tiny("gpt2")
    width = max(map(len, tokenizer(SOURCES).input_ids))

    def own_length(ids, scores, **kwargs):
        return ids.size(1) - width >= torch.tensor([3, 9, 6])

    guide = TransformersGuide(Teacher(), tokenizer)
    texts = written(model, tokenizer, SOURCES, guide, stopping_criteria=[own_length], min_new_tokens=12)
    assert list(map(len, texts)) == [3, 9, 6]
    assert guide.teacher.devices == [model.device]


def test_a_template_may_need_a_system_turn(tiny, monkeypatch):
    model, tokenizer = tiny("chat")
    demand = "{% if messages[0].role != 'system' %}{{ raise_exception('no system turn') }}{% endif %}"
    monkeypatch.setattr(tokenizer, "chat_template", demand + tokenizer.chat_template)
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": SOURCES[0]}]
    inputs = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
    teacher = Teacher()
    model.generate(**inputs, max_new_tokens=12, custom_generate=TransformersGuide(teacher, tokenizer))
    assert {source for source, _, _ in teacher.asked} == {SOURCES[0]}

    monkeypatch.setattr(tokenizer, "chat_template", "{{ raise_exception('no tools') }}")
    with pytest.raises(UserError, match="no tools.*give `sources`"):
        model.generate(**inputs, max_new_tokens=2, custom_generate=TransformersGuide(teacher, tokenizer))
    guide = TransformersGuide(teacher, tokenizer, sources=["Own."])
    model.generate(**inputs, max_new_tokens=12, custom_generate=guide)
    assert teacher.asked[-1][0] == "Own."


def test_what_generate_hides_from_a_guide_is_refused_by_name(tiny, monkeypatch):
    """These are read from the insides of transformers and peft, so this fails if either changes them."""
    import peft

    model, tokenizer = tiny("chat")
    guide = TransformersGuide(Teacher(), tokenizer)
    adapted = peft.get_peft_model(copy.deepcopy(model), peft.LoraConfig(task_type="CAUSAL_LM", r=2)).eval()
    assert written(adapted, tokenizer, SOURCES, guide)
    with pytest.raises(UserError, match="cannot honour adapter_names"):
        written(adapted, tokenizer, SOURCES, guide, adapter_names=["default", "__base__", "default"])
    for name, value in {"prefill_chunk_size": 4, "synced_gpus": True}.items():
        with pytest.raises(UserError, match=f"cannot honour {name}"):
            written(model, tokenizer, SOURCES, guide, **{name: value})
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    monkeypatch.setattr(model, "_is_fsdp_managed_module", True, raising=False)
    with pytest.raises(UserError, match="synced_gpus, which transformers turns on"):
        written(model, tokenizer, SOURCES, guide)
    assert written(model, tokenizer, SOURCES, guide, synced_gpus=False)


def test_it_is_the_search_of_the_flag_and_does_not_stop_at_an_abbreviation(tmp_path):
    checkpoint, path = V1 / "pretrained_encoder_decoder.pt", V1 / "next_step.pt"
    assert coherence(f"export {checkpoint} --destdir {tmp_path}/out").code == 0
    loaded = load_pretrained(f"{tmp_path}/out", "generator", "--pretrained")
    model, tokenizer, sources = loaded.model, loaded.tokenizer, [*SOURCES, "Ann had a dog.", "Tom fell."]
    guide = load(path).as_guide(tokenizer, 6, weight=0.3, end_bias=0.0)
    ids = written(model, tokenizer, sources, guide, min_new_tokens=1, max_new_tokens=200)
    flags = {"guide_candidates": 6, "guide_weight": 0.3, "guide_end_bias": 0.0}
    texts = [" ".join(text.split()) for text in tokenizer.batch_decode(ids, skip_special_tokens=True)]
    assert texts == load(checkpoint).generate(sources, guide=path, **flags)

    teacher = Teacher()
    ids = written(
        model, tokenizer, SOURCES, TransformersGuide(teacher, tokenizer, 1, end_bias=0), max_new_tokens=60
    )
    assert tokenizer.decode(ids[0], skip_special_tokens=True) == TEXTS[0]
    assert (SOURCES[0], [], "It ran to Mr. Lee.") in teacher.asked


def test_it_needs_no_fairseq(tmp_path):
    code = (
        "import sys; from fairseq_coherence import load\n"
        "from transformers import AutoModelForCausalLM as Model, AutoTokenizer\n"
        f"folder = '{saved_model(tmp_path, 'gpt2')}'; tokenizer = AutoTokenizer.from_pretrained(folder)\n"
        f"guide = load('{V1}/next_step.pt').as_guide(tokenizer)\n"
        "inputs = tokenizer('Rain fell.', return_tensors='pt')\n"
        "Model.from_pretrained(folder).generate(**inputs, max_new_tokens=5, custom_generate=guide)\n"
        "print('fairseq' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
