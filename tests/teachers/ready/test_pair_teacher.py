"""The ready teacher's code, on tiny random base models."""

import errno
import pickle
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, permutations
from pathlib import Path

import pytest
import torch
import transformers
from torch.nn import functional as F

from benchmarks.pretended_device import PretendedDevice
from fairseq_coherence import load
from fairseq_coherence.criterions.scst_teacher import SelfCriticalConfig, SelfCriticalCriterion
from fairseq_coherence.errors import UserError
from fairseq_coherence.restoring import restore
from fairseq_coherence.teachers import loading
from fairseq_coherence.teachers.ready import base_models, batching, fluency, sorting, storing
from fairseq_coherence.teachers.ready.building import build_teacher
from fairseq_coherence.teachers.ready.head import READS, SIGNALS, FaultHead
from fairseq_coherence.teachers.ready.layers import Adapter
from fairseq_coherence.teachers.ready.network import Judgement, PairNetwork, Verdict
from fairseq_coherence.teachers.ready.questions import Passage, ask
from fairseq_coherence.teachers.ready.reading import PIECE_TOKENS, Pair, as_written
from fairseq_coherence.teachers.ready.relations import RelationNetwork
from fairseq_coherence.teachers.ready.signals import Step
from fairseq_coherence.teachers.scores import KINDS
from tests.commands import train
from tests.tiny_ready_teacher import package_tiny_checker, random_teacher

STORY = ["Ann found a key.", "It was rusty.", "She tried the shed door.", "Inside stood a bicycle!"]


@pytest.fixture
def teacher(tiny_base_models):
    return random_teacher(tiny_base_models)


def forget(teacher):
    network = teacher.network
    for memory in (
        network.verdicts,
        network.fluency.memory,
        network.meaning.memory,
        network.relations.memory,
    ):
        memory.results.clear()


def test_with_untrained_adapters_the_batched_encoder_is_albert(tiny_base_models):
    folder = Path(tiny_base_models.order.description["name"])
    pairs = [Pair((5, 6, 7), (8, 9)), Pair((), (10,)), Pair((11,), (12, 13, 14, 15))]
    albert = transformers.AlbertModel.from_pretrained(folder)
    for pair, features in zip(pairs, PairNetwork(folder).features(pairs), strict=True):
        ids = torch.tensor([[2, *pair.context, 3, *pair.candidate, 3]])
        segments = (torch.arange(ids.size(1)) >= len(pair.context) + 2).long()[None]
        assert torch.allclose(features[:16], albert(ids, token_type_ids=segments).pooler_output[0], atol=1e-4)


def test_fluency_is_the_language_models_own_log_probability_of_new_tokens(teacher, tiny_base_models):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tiny_base_models.checker.description["language_model"]["name"]
    )
    rows = [([], "abc"), (["abc"], "def"), (["abc"], "gh"), (["abc", "def"], "xbcy"), (["q"], "def")]
    expected = []
    for prefix, candidate in rows:
        ids = torch.tensor([2, *teacher.network.reader.tokens("".join([*prefix, candidate]))])
        log_probs = -F.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
        own = log_probs[-len(candidate) :].tolist()
        new = [own[0], own[1], own[3]] if candidate == "xbcy" else own  # "c" has followed "b" before
        expected.append(sum(new) / len(new))
    assert [each.mean for each in teacher.network.fluency(*zip(*rows, strict=True))] == pytest.approx(
        expected, abs=1e-4
    )


def test_a_score_depends_on_neither_the_batch_nor_what_follows(teacher, monkeypatch):
    monkeypatch.setattr(fluency, "WINDOW_TOKENS", 40)
    monkeypatch.setattr(batching, "TOKENS_ON_A_CPU", 90)
    (whole,) = teacher.score_sentences([STORY], "A tale.")
    forget(teacher)
    _, start, again = teacher.score_sentences([STORY[::-1], STORY[:3], STORY], "A tale.")
    steps = [step for _, step in whole.sentences]
    assert [step for _, step in start.sentences] == pytest.approx(steps[:3], abs=1e-4)
    assert again.reward == pytest.approx(whole.reward, abs=1e-4) and -8 < min(steps) <= max(steps) < 0
    going_on, ending = teacher.next_log_probs(["A tale."] * 2, [STORY[:3]] * 2, [STORY[3], None])
    assert ending == pytest.approx(start.end, abs=1e-4)
    assert going_on == pytest.approx(steps[3] + float((-torch.tensor(ending).exp()).log1p()), abs=1e-4)


def test_a_source_is_the_start_of_the_context(teacher):
    whole, continued = teacher.network([Step([], STORY[:3], STORY[3]), Step(STORY[:2], STORY[2:3], STORY[3])])
    for name in ("verdict_earlier", "verdict_foreign", "surprise"):
        assert continued.signals[name] == pytest.approx(whole.signals[name], abs=1e-4)


def test_no_part_of_a_long_sentence_goes_unread(teacher):
    draw = random.Random(1)
    words = draw.choices("the river runs under their bridge while children throw stones".split(), k=200)
    pairs = teacher.network.reader.pairs(STORY, " ".join(words))
    assert sum((pair.candidate for pair in pairs), ()) == teacher.network.reader.tokens(" ".join(words))
    assert max(len(pair.candidate) for pair in pairs) <= PIECE_TOKENS
    assert all(later.context == earlier.candidate for earlier, later in pairwise(pairs))
    texts = [[STORY[0], " ".join([*words[:place], "ZYXWV", *words[place + 1 :]])] for place in (0, 100, 199)]
    assert len(set(teacher.score([*texts, [STORY[0], " ".join(words)]]))) == 4


def test_markers_and_a_tokenisers_spaces_change_no_score(teacher):
    listed = "\n".join(f"{number}. **{sentence}**" for number, sentence in enumerate(STORY, 1))
    plain, *others = teacher.score([" ".join(STORY), listed, [each[:-1] + " " + each[-1] for each in STORY]])
    assert others == pytest.approx([plain, plain], abs=1e-4)
    assert as_written("`` I do n't ( yet ) , '' he said .") == '"I don\'t (yet)," he said.'


def test_the_teacher_and_its_reward_can_be_pickled(teacher):
    expected = teacher.score([STORY], "A tale.")
    forget(teacher)
    reward = pickle.loads(pickle.dumps(teacher.as_reward()))
    assert reward(prompts=["A tale."], completions=[" ".join(STORY)]) == pytest.approx(expected, abs=1e-4)


def test_the_search_scores_every_order_as_a_literal_sum_does():
    torch.manual_seed(1)
    openings, links = (Judgement(torch.randn(rows, len(Verdict)), torch.randn(rows)) for rows in (4, 12))
    row_of = {pair: row for row, pair in enumerate(permutations(range(4), 2))}

    def ahead(one, other):
        probability = links.verdicts[row_of[one, other]].softmax(0)
        return ((probability[Verdict.NEXT] + probability[Verdict.LATER]) / probability[Verdict.EARLIER]).log()

    def literal(order):
        total = F.logsigmoid(openings.fit[order[0]])
        for place, link in enumerate(pairwise(order), 1):
            end = links.end[row_of[link]]
            total += F.logsigmoid(links.fit[row_of[link]])
            total += F.logsigmoid(end if place == 3 else -end)
        for place, one in enumerate(order):
            for other in order[place + 1 :]:
                total += F.logsigmoid(ahead(one, other) - ahead(other, one))
        return float(total)

    orders, scores = sorting.search(openings, links)
    found = dict(zip(map(tuple, orders), scores.tolist(), strict=True))
    assert found == pytest.approx({order: literal(order) for order in permutations(range(4))}, abs=1e-4)


def test_sorting_does_not_depend_on_the_given_order(teacher):
    assert teacher.sort(STORY) == teacher.sort(STORY[::-1]) and sorted(teacher.sort(STORY)) == sorted(STORY)


def test_each_wrong_step_is_what_its_verdict_says():
    other = Passage([], ["Rain fell on the hills.", "The river rose."])
    passage = Passage([], STORY, [*STORY[:2], "A whale sang."])
    seen = set()
    for seed in range(200):
        chosen = passage if seed % 2 else passage._replace(generated=())
        for question in ask(chosen, [passage, other], random.Random(seed)):
            place = STORY.index(question.true.candidate)
            assert question.true.prefix == STORY[place - len(question.true.prefix) : place]
            assert question.ends == (place == 3)
            for prefix, candidate, verdict in question.wrong:
                seen.add(verdict)
                if verdict == Verdict.EARLIER:
                    assert STORY.index(candidate) < STORY.index(prefix[-1])
                elif verdict == Verdict.LATER:
                    assert STORY.index(candidate) > place
                elif verdict == Verdict.FOREIGN:
                    assert candidate in other.sentences
                elif verdict == Verdict.GENERATED:
                    assert (candidate, place) == ("A whale sang.", 2)
    assert seen == set(Verdict) - {Verdict.NEXT}


@pytest.mark.learning
def test_training_learns_and_stores_only_what_it_trained(recipe_run, tiny_base_models, tmp_path, monkeypatch):
    albert = tiny_base_models.order.description["name"]
    package_tiny_checker(tiny_base_models, tmp_path, monkeypatch)
    flags = f"{recipe_run.bin} --task sentence_order --arch order_teacher --criterion sentence_order"
    flags += " --order next_step --batch-size 8 --lr 1e-2"
    logs = train(f"{flags} --pair-encoder {albert} --max-epoch 2 --save-dir {tmp_path}/first")
    losses = [float(log["valid_loss"]) for log in logs if "valid_loss" in log]
    assert losses[-1] < losses[0]
    first = tmp_path / "first/checkpoint_last.pt"
    parts = storing.find(str(first))
    assert {name.partition(".")[0] for name in parts.order.weights} == {"adapters", "head"}

    train(f"{flags} --pair-encoder {first} --lr 0 --max-update 1 --save-dir {tmp_path}/second")
    assert load(tmp_path / "second/checkpoint_last.pt").score([STORY]) == load(first).score([STORY])
    (tmp_path / "checker").unlink()  # the checkpoint holds its own calibration
    storing.write(parts.order, tmp_path / "weights")
    packaged = build_teacher(parts._replace(order=storing.read(tmp_path / "weights")))
    assert packaged.score([STORY]) == pytest.approx(load(first).score([STORY]), abs=1e-2)
    with pytest.raises(UserError, match="--dropout has no effect"):
        train(f"{flags} --pair-encoder {first} --dropout 0.1 --save-dir {tmp_path}/third")


def test_with_no_network_one_message_says_what_to_fetch(monkeypatch):
    def refuse(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(UserError) as raised:
        base_models.fetch(base_models.ALBERT, base_models.LANGUAGE_MODEL)
    for name, revision in (base_models.ALBERT, base_models.LANGUAGE_MODEL):
        assert (
            f"hf download {name} {' '.join(base_models.FILES)} --cache-dir hub --revision {revision}"
            in str(raised.value)
        )


@pytest.mark.parametrize(
    "error", [OSError(errno.ENOSPC, "No space left on device"), RuntimeError("IO Error: full (os error 28)")]
)
def test_the_advice_names_the_users_cache_and_blames_a_full_disk_as_such(monkeypatch, error):
    def fill(*args, **kwargs):
        raise error

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "/scratch/hf/hub")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", fill)
    with pytest.raises(UserError, match="/scratch/hf/hub: No space left") as raised:
        base_models.fetch(base_models.ALBERT)
    assert "network" not in str(raised.value)


@pytest.mark.parametrize("name", base_models.FILES)
def test_a_half_copied_file_is_named(tiny_base_models, tmp_path, name):
    folder = shutil.copytree(tiny_base_models.order.description["name"], tmp_path / "copy")
    (folder / name).write_bytes((folder / name).read_bytes()[:200])
    with pytest.raises(UserError, match=f"delete {folder / name}"):
        build_teacher(tiny_base_models._replace(order=storing.Stored({"name": str(folder)}, None)))


def test_relations_with_untrained_adapters_are_debertas_own(tiny_base_models):
    folder = Path(tiny_base_models.checker.description["entailment"]["name"])
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    pairs = [Pair((5, 6, 7), (8, 9)), Pair((11,), (12,)), Pair(tuple(range(4, 66)), tuple(range(20, 82)))]
    for pair, logits in zip(pairs, RelationNetwork(folder).logits(pairs), strict=True):
        ids = torch.tensor([[2, *pair.context, 3, *pair.candidate, 3]])
        assert torch.allclose(logits, model(ids).logits[0], atol=1e-4)


def test_merging_adapters_changes_nothing(tiny_base_models):
    torch.manual_seed(1)
    network = PairNetwork(Path(tiny_base_models.order.description["name"])).requires_grad_(False)
    pairs = [Pair((5, 6, 7), (8, 9))]
    untrained = network.features(pairs)
    for weight in network.parameters():
        weight.normal_(std=0.3)
    hooked = network.features(pairs)
    for adapter in filter(lambda module: isinstance(module, Adapter), network.modules()):
        adapter.merge()
    assert torch.allclose(network.features(pairs), hooked, atol=1e-4)
    assert not torch.allclose(untrained, hooked, atol=0.1)


def test_more_of_a_suspicious_signal_never_lowers_a_faults_odds():
    torch.manual_seed(1)
    signals = (3 * torch.randn(200, len(SIGNALS))).requires_grad_()
    odds = FaultHead()(signals)
    for column, kind in enumerate(KINDS):
        (slopes,) = torch.autograd.grad(odds[:, column].sum(), signals, retain_graph=True)
        signs = {name.lstrip("+-"): {"+": 1, "-": -1}.get(name[0]) for name in READS[kind].split()}
        for name, slope in zip(SIGNALS, slopes.t(), strict=True):
            if (sign := signs.get(name, 0)) is not None:
                assert (slope.sign() == sign).all(), (kind, name)


def test_a_thousand_sentences_wait_under_thirty_times_with_one_attention_call_a_batch(teacher, monkeypatch):
    calls = []
    attend = F.scaled_dot_product_attention
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda *a, **k: calls.append(1) or attend(*a, **k))
    texts = [[f"So {text} is {place}." for place in range(10)] for text in range(100)]
    with PretendedDevice() as device:
        device.place(teacher.network)
        on_device = teacher.score(texts)
    assert 0 < device.waits < 30 and len(calls) < 40
    forget(teacher)
    assert teacher.score(texts[:5]) == pytest.approx(on_device[:5], abs=1e-4)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_on_a_device_it_scores_guides_and_sorts_as_on_the_cpu(teacher, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")

    def ask():
        steps = teacher.next_log_probs(["A tale."] * 2, [STORY[:2]] * 2, [STORY[2], None])
        return [*teacher.score([STORY, STORY[::-1]], "A tale."), *steps], teacher.sort(STORY)

    (numbers, order), signature = ask(), teacher.signature
    forget(teacher)
    assert teacher.to(device).device.type == device
    assert ask() == (pytest.approx(numbers, abs=1e-3), order) and teacher.signature == signature


def test_one_teacher_serves_several_threads(teacher, monkeypatch):
    monkeypatch.setattr(batching, "REMEMBERED", 3)
    texts = [[*STORY[: 1 + row % 4], "x" * (row + 1) + "."] for row in range(16)]
    expected = teacher.score(texts)
    forget(teacher)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda text: teacher.score([text])[0], texts)) == pytest.approx(
            expected, abs=1e-4
        )


def test_a_trainers_zero_3_does_not_reach_the_teacher(teacher, tiny_base_models, monkeypatch):
    from transformers.integrations import deepspeed

    class Stage3:
        config = {"zero_optimization": {"stage": 3}}

        def is_zero3(self):
            return True

    settings = Stage3()
    monkeypatch.setattr(deepspeed, "_hf_deepspeed_config_weak_ref", None)
    deepspeed.set_hf_deepspeed_config(settings)
    loaded = random_teacher(tiny_base_models)
    assert deepspeed.is_deepspeed_zero3_enabled()
    assert loaded.score([STORY]) == teacher.score([STORY])
    with pytest.raises(ImportError, match="deepspeed"):  # the control: any other model would be partitioned
        transformers.AutoModel.from_pretrained(tiny_base_models.order.description["name"])


def test_the_signature_changes_with_the_calibration(teacher, tiny_base_models):
    other = random_teacher(tiny_base_models)
    assert random_teacher(tiny_base_models).signature == teacher.signature
    other.head.thresholds += 1
    assert other.signature != teacher.signature


def test_a_reward_multiplies_in_bfloat16_only_when_asked(recipe_run, teacher, monkeypatch):
    task, _ = restore(recipe_run.writer)
    monkeypatch.setattr(loading, "load_teachers", lambda paths: {"next_step": teacher} if paths else {})
    (exact,) = teacher.score([STORY])

    def score_after_building(**flags):
        SelfCriticalCriterion(SelfCriticalConfig(**flags), task)
        forget(teacher)
        return teacher.score([STORY])[0]

    assert score_after_building(teacher="english") == exact
    assert 0 < abs(score_after_building(teacher="english", teacher_bf16=True) - exact) < 0.1
    with pytest.raises(UserError, match="--teacher-bf16 needs --teacher english"):
        score_after_building(reward="bleu1", teacher_bf16=True)
