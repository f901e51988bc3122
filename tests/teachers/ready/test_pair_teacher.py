"""The ready teacher's code, on tiny random base models."""

import pickle
import random
from itertools import pairwise, permutations

import pytest
import torch
import transformers
from torch.nn import functional as F

from fairseq_coherence import load
from fairseq_coherence.errors import UserError
from fairseq_coherence.teachers.ready import base_models, fluency, sorting, storing
from fairseq_coherence.teachers.ready.network import Judgement, PairNetwork, Verdict
from fairseq_coherence.teachers.ready.questions import Passage, ask
from fairseq_coherence.teachers.ready.reading import PIECE_TOKENS, Pair, as_written
from fairseq_coherence.teachers.ready.teacher import ReadyTeacher
from tests.commands import train

STORY = ["Ann found a key.", "It was rusty.", "She tried the shed door.", "Inside stood a bicycle!"]


@pytest.fixture
def teacher(tiny_base_models):
    albert, language_model = tiny_base_models
    teacher = ReadyTeacher(storing.Stored(albert._asdict(), None), language_model)
    generator = torch.Generator().manual_seed(1)
    for weight in teacher.network.parameters():
        weight.normal_(std=0.3, generator=generator)
    return teacher


def test_with_untrained_adapters_the_packed_encoder_is_albert(tiny_base_models):
    folder = tiny_base_models[0].name
    pairs = [Pair((5, 6, 7), (8, 9)), Pair((), (10,)), Pair((11,), (12, 13, 14, 15))]
    albert = transformers.AlbertModel.from_pretrained(folder)
    for pair, features in zip(pairs, PairNetwork(folder).features(pairs), strict=True):
        ids = torch.tensor([[2, *pair.context, 3, *pair.candidate, 3]])
        segments = (torch.arange(ids.size(1)) >= len(pair.context) + 2).long()[None]
        assert torch.allclose(features[:16], albert(ids, token_type_ids=segments).pooler_output[0], atol=1e-4)


def test_fluency_is_the_language_models_own_log_probability_of_new_tokens(teacher, tiny_base_models):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_base_models[1].name)
    rows = [([], "abc"), (["abc"], "def"), (["abc"], "gh"), (["abc", "def"], "xbcy"), (["q"], "def")]
    expected = []
    for prefix, candidate in rows:
        ids = torch.tensor([2, *teacher.reader.tokens("".join([*prefix, candidate]))])
        log_probs = -F.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
        own = log_probs[-len(candidate) :].tolist()
        new = [own[0], own[1], own[3]] if candidate == "xbcy" else own  # "c" has followed "b" before
        expected.append(sum(new) / len(new))
    assert teacher.network["fluency"](*zip(*rows, strict=True)) == pytest.approx(expected, abs=1e-4)


def test_a_score_depends_on_neither_the_batch_nor_what_follows(teacher, monkeypatch):
    monkeypatch.setattr(fluency, "WINDOW_TOKENS", 40)
    monkeypatch.setattr(fluency, "TOKENS_AT_ONCE", 20)
    (whole,) = teacher.score_sentences([STORY], "A tale.")
    teacher._judged.clear()
    _, start, again = teacher.score_sentences([STORY[::-1], STORY[:3], STORY], "A tale.")
    steps = [step for _, step in whole.sentences]
    assert [step for _, step in start.sentences] == pytest.approx(steps[:3], abs=1e-4)
    assert again.reward == pytest.approx(whole.reward, abs=1e-4) and -8 < min(steps) <= max(steps) < 0
    going_on, ending = teacher.next_log_probs(["A tale."] * 2, [STORY[:3]] * 2, [STORY[3], None])
    assert ending == pytest.approx(start.end, abs=1e-4)
    assert going_on == pytest.approx(steps[3] + float((-torch.tensor(ending).exp()).log1p()), abs=1e-4)


def test_a_source_is_the_start_of_the_context(teacher):
    (whole,) = teacher.score_sentences([STORY])
    (rest,) = teacher.score_sentences([STORY[2:]], [" ".join(STORY[:2])])
    assert dict(rest.sentences) == pytest.approx(dict(whole.sentences[2:]), abs=1e-4)


def test_no_part_of_a_long_sentence_goes_unread(teacher):
    draw = random.Random(1)
    words = ["".join(draw.choices("abcdefghij", k=5)) for _ in range(200)]
    pairs = teacher.reader.pairs(STORY, " ".join(words))
    assert sum((pair.candidate for pair in pairs), ()) == teacher.reader.tokens(" ".join(words))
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
    teacher._judged.clear()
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
    albert, language_model = tiny_base_models
    monkeypatch.setattr(base_models, "LANGUAGE_MODEL", language_model)
    flags = f"{recipe_run.bin} --task sentence_order --arch order_teacher --criterion sentence_order"
    flags += " --order next_step --batch-size 8 --lr 1e-2"
    logs = train(f"{flags} --pair-encoder {albert.name} --max-epoch 2 --save-dir {tmp_path}/first")
    losses = [float(log["valid_loss"]) for log in logs if "valid_loss" in log]
    assert losses[-1] < losses[0]
    first = tmp_path / "first/checkpoint_last.pt"
    stored = storing.find(str(first))
    assert {name.partition(".")[0] for name in stored.weights} == {"adapters", "head"}

    train(f"{flags} --pair-encoder {first} --lr 0 --max-update 1 --save-dir {tmp_path}/second")
    assert load(tmp_path / "second/checkpoint_last.pt").score([STORY]) == load(first).score([STORY])
    storing.write_ready(stored, tmp_path / "weights")
    packaged = ReadyTeacher(storing.read_ready(tmp_path / "weights"), language_model)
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
        assert f"hf download {name} {' '.join(base_models.FILES)} --revision {revision}" in str(raised.value)
