"""The plan, and the reward that it gives, on two dishes whose steps are known."""

import math
from pathlib import Path
from statistics import fmean

import pytest
import torch

from fairseq_coherence import load
from fairseq_coherence.corpora.typed_records import typed_records
from fairseq_coherence.errors import UserError
from fairseq_coherence.rewards.formula import Formula
from fairseq_coherence.rewards.next_sentences import judge_next_sentences
from fairseq_coherence.rewards.terms import Resources
from fairseq_coherence.teachers.audit.spoiled_copies import audit
from fairseq_coherence.teachers.small import plan as plans
from fairseq_coherence.teachers.small.inputs import Inputs, PrefixTree
from fairseq_coherence.teachers.small.plan import Plan, RewardSettings
from fairseq_coherence.teachers.small.reward import PlanReward
from fairseq_coherence.teachers.word_ids import Sentence, Source
from fairseq_coherence.text.subwords import PlainText
from tests.commands import train
from tests.recipe_run import TEACHER, weights
from tests.teachers.conftest import NEXT_STEP

CPU = torch.device("cpu")
DISHES = {
    "cake | flour": ["the whisk flour", "the bake", "the cool 2"],
    "soup | leek": ["the chop leek", "the boil", "the ladle 2"],
    "tea | mint": ["the steep mint", "the strain", "the sip"],
    "kebab | lamb": ["the skewer lamb", "the grill", "the rest"],
    "salad | kale": ["the rinse kale", "the toss", "the dress"],
}
SYMBOLS = ["<s>", "<pad>", "</s>", "<unk>"]
SYMBOLS += dict.fromkeys(" ".join([*DISHES, *sum(DISHES.values(), [])]).split())


def sentence(text):
    words = tuple(map(SYMBOLS.index, text.split()))
    return Sentence(words, words)


def grown(texts):
    """The tree of (source, sentences) pairs, its inputs, and each text's prefixes and sentences."""
    tree, prefixes, numbers = PrefixTree(), [], []
    for source, sentences in texts:
        head, item = map(sentence, source.split(" | "))
        numbers.append([tree.number(sentence(each)) for each in sentences])
        prefixes.append(tree.add(Source(head, (item,)), numbers[-1]))
    return tree, Inputs.of(tree, CPU), list(map(tree.rows, prefixes)), numbers


def trained(steps):
    torch.manual_seed(0)
    plan = Plan(len(SYMBOLS))
    tree, inputs, rows, numbers = grown(DISHES.items())
    following = torch.tensor([number for text in numbers for number in [*text, 0]])
    optimizer = torch.optim.Adam(plan.parameters(), 5e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        plan.loss(
            tree, inputs, torch.tensor(rows).flatten(), following, ([False] * 3 + [True]) * 5
        ).backward()
        optimizer.step()
    return PlanReward(plan.requires_grad_(False), [symbol.isalpha() for symbol in SYMBOLS])


@pytest.fixture(scope="module")
def reward():
    return trained(400)


def of_last(reward, *sentences, source="cake | flour"):
    tree, inputs, (rows,), (numbers,) = grown([(source, sentences)])
    return reward.terms(tree, inputs, rows[-2:-1], torch.tensor(numbers[-1:])).item()


def test_a_sentence_earns_by_the_words_that_its_source_calls_for(reward):
    expected, nothing, foreign = (of_last(reward, "whisk flour", each) for each in ("bake", "the", "boil"))
    assert 0 > expected > nothing + 1 > foreign + 1.3


def test_common_words_numbers_and_words_already_said_earn_nothing(reward):
    nothing = -2 * math.log1p(math.exp(1.75))
    for empty in ("the", "2", "bake"):
        assert of_last(reward, "whisk flour", "bake", empty) == pytest.approx(nothing)


def test_a_word_earns_most_in_its_turn(reward):
    in_turn = of_last(reward, "the whisk flour", "the bake")
    assert in_turn > of_last(reward, "the bake") + 0.5
    assert in_turn > of_last(reward, "the whisk flour", "the cool", "the bake") + 0.5


def test_the_gain_is_the_formulas_word_by_word(reward):
    said, new, plan = ["chop", "leek"], ["boil", "ladle", "boil", "<unk>", "bake", "leek", "2"], reward.plan
    tree, inputs, (rows,), (numbers,) = grown([("soup | leek", [" ".join(said), " ".join(new)])])
    has_word = plan.words_in(inputs)
    forecast = plan.forecast(inputs, has_word)
    now = plan.next_logits(forecast, plan.progress(tree, has_word).select(torch.tensor(rows[1:2])))
    anywhere, now, position = (
        dict(zip(SYMBOLS, each[0].tolist(), strict=True))
        for each in (forecast.logits.sigmoid(), now.sigmoid(), forecast.positions)
    )
    content = [word for word in SYMBOLS if word.isalpha() and word != "the"]

    def turn(word):
        def agreement(other):
            follows = 2 / (1 + math.exp(position[other] - position[word])) - 1
            return follows if other in said else 0 if other in new else -follows

        return sum(anywhere[other] * agreement(other) for other in content) / sum(map(anywhere.get, content))

    literal = (
        sum((anywhere[word] + now[word]) / 2 * turn(word) for word in ("boil", "ladle", "bake")) - 5 * 0.1
    )
    assert reward.gains(tree, inputs, rows[1:2], torch.tensor(numbers[1:])).item() == pytest.approx(
        literal, abs=1e-4
    )


def test_a_word_past_the_plans_vocabulary_is_as_an_unknown_one(monkeypatch):
    monkeypatch.setattr(plans, "MOST_WORDS", SYMBOLS.index("grill"))
    reward = trained(3)
    assert of_last(reward, "bake grill") == of_last(reward, "bake <unk>") < of_last(reward, "bake")


@pytest.fixture(scope="module")
def recipes(recipe_run):
    records = list(typed_records((recipe_run.bin / "test.jsonl").read_text().splitlines(), "test"))
    return [source for source, _ in records], [text for _, text in records]


def test_scoring_the_audit_guiding_and_siblings_use_the_same_values(next_step_checkpoint, recipes):
    teacher, sources = load(next_step_checkpoint), recipes[0][:3]
    texts = list(map(teacher.split, recipes[1][:3]))
    formula = Formula("next_step", Resources({"next_step": teacher}, list, 6, True))
    expected = []
    for source, text in zip(sources, texts, strict=True):
        prefixes = [text[:place] for place in range(len(text) + 1)]
        *steps, end = teacher.next_log_probs([source] * len(prefixes), prefixes, [*text, None])
        expected.append(0.75 * fmean(steps) + 0.25 * max(end, -8))
        read = [PlainText(each.split(), []) for each in text]
        before = [read[:place] for place in range(len(text))]
        judged = judge_next_sentences(formula, [source] * len(text), before, [[each] for each in read], None)
        going_on = torch.nn.functional.logsigmoid(-judged.end_logits)
        assert (judged.scores[:, 0] + going_on).tolist() == pytest.approx(steps, abs=1e-3)
    assert teacher.score(texts, sources) == pytest.approx(expected, abs=1e-4)
    assert teacher.as_reward()(sources, texts) == pytest.approx(expected, abs=1e-4)
    assert audit(teacher, texts, sources)["gold"].reward == pytest.approx(fmean(expected), abs=1e-4)


def test_the_settings_are_the_checkpoints(next_step_checkpoint, recipes, tmp_path):
    state = torch.load(next_step_checkpoint, weights_only=True)
    state["model"]["network.plan.reward_settings"] = torch.tensor(RewardSettings(offset=0.0, end_bias=-2.0))
    torch.save(state, tmp_path / "changed.pt")
    (source, *_), (text, *_) = recipes
    changed = load(tmp_path / "changed.pt")
    assert changed.end_bias == -2
    assert changed.score([text], [source])[0] > load(next_step_checkpoint).score([text], [source])[0] + 0.5


@pytest.mark.learning
def test_leaving_out_the_source_or_its_ingredients_raises_no_score(next_step_checkpoint, recipes):
    teacher, (sources, texts) = load(next_step_checkpoint), recipes
    whole = torch.tensor(teacher.score(texts, sources))
    for less in (None, [source.partition("|")[0] for source in sources]):
        losses = whole - torch.tensor(teacher.score(texts, less))
        assert losses.min() > 0 and losses.mean() > 0.5


def test_only_a_teacher_with_a_plan_guides_with_the_lower_end_bias(next_step_checkpoint):
    stored = load(Path(__file__).parents[2] / "fixtures/v1/next_step.pt")
    assert (stored.end_bias, load(next_step_checkpoint).end_bias) == (-3.5, -7)


def test_a_teacher_that_is_trained_without_the_plan_stores_none_and_scores_the_mean_step(recipe_run, recipes):
    checkpoint = recipe_run.trained("no-plan", f"{NEXT_STEP} --plan off --max-update 2")
    assert not any(".plan." in name for name in weights(checkpoint))
    teacher, ((source, *_), (text, *_)) = load(checkpoint), recipes
    (score,) = teacher.score_sentences([text], [source])
    assert score.reward == pytest.approx(fmean([*(step for _, step in score.sentences), score.end]))
    assert teacher.end_bias == -3.5


def test_a_teacher_that_never_has_a_plan_refuses_to_leave_it_out(recipe_run, tmp_path):
    with pytest.raises(UserError, match="--plan off is for --order next_step"):
        train(f"{recipe_run.bin} {TEACHER} --order relative --plan off --save-dir {tmp_path}")


def test_remembered_forecasts_change_no_score_and_stay_few(next_step_checkpoint, recipes, monkeypatch):
    sources, texts = recipes[0][:6], recipes[1][:6]
    expected = load(next_step_checkpoint).score(texts, sources)
    monkeypatch.setattr("fairseq_coherence.teachers.small.reward.REMEMBERED_SOURCES", 2)
    teacher = load(next_step_checkpoint)
    for rows in ([0, 1], [1, 0], [2, 1], [0], [3, 4], [5, 4]):
        scores = teacher.score([texts[row] for row in rows], [sources[row] for row in rows])
        assert scores == pytest.approx([expected[row] for row in rows], abs=1e-4)
        assert len(teacher._reward.forecasts) <= 4
