"""The plan, and the merit that it gives, on two dishes whose steps are known."""

import math
from pathlib import Path

import pytest
import torch

from fairseq_coherence import load
from fairseq_coherence.corpora.typed_records import typed_records
from fairseq_coherence.teachers.small import plan as plans
from fairseq_coherence.teachers.small.inputs import Inputs, PrefixTree
from fairseq_coherence.teachers.small.merit import Merit
from fairseq_coherence.teachers.small.plan import Plan
from fairseq_coherence.teachers.small.teacher import _planned_score
from fairseq_coherence.teachers.word_ids import Sentence, Source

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
    return Merit(plan.requires_grad_(False), [symbol.isalpha() for symbol in SYMBOLS])


@pytest.fixture(scope="module")
def merit():
    return trained(400)


def of_last(merit, *sentences, source="cake | flour"):
    tree, inputs, (rows,), (numbers,) = grown([(source, sentences)])
    return merit.of_sentences(tree, inputs, rows[-2:-1], torch.tensor(numbers[-1:])).item()


def test_a_sentence_earns_by_the_words_that_its_source_calls_for(merit):
    expected, nothing, foreign = (of_last(merit, "whisk flour", each) for each in ("bake", "the", "boil"))
    assert 0 > expected > nothing + 1 > foreign + 2


def test_common_words_numbers_and_words_already_said_earn_nothing(merit):
    nothing = -2 * math.log1p(math.exp(3.5 / 2))
    for empty in ("the", "2", "bake"):
        assert of_last(merit, "whisk flour", "bake", empty) == pytest.approx(nothing)


def test_a_word_earns_most_in_its_turn(merit):
    in_turn = of_last(merit, "the whisk flour", "the bake")
    assert in_turn > of_last(merit, "the bake") + 0.5
    assert in_turn > of_last(merit, "the whisk flour", "the cool", "the bake") + 0.5


def test_a_text_must_be_particular_to_its_source(merit):
    texts = [DISHES["cake | flour"], ["the flour", "the 2"], DISHES["soup | leek"]]
    tree, inputs, rows, _ = grown([("cake | flour", text) for text in texts])
    own, vague, foreign = merit.of_texts(tree, inputs, torch.tensor([each[-1] for each in rows])).tolist()
    assert own > -0.3 and -1 > vague > foreign


def test_words_past_the_plans_vocabulary_neither_earn_nor_cost(monkeypatch):
    monkeypatch.setattr(plans, "MOST_WORDS", SYMBOLS.index("grill"))
    merit = trained(3)
    assert of_last(merit, "bake grill toss") == of_last(merit, "bake") != of_last(merit, "bake boil")


def test_a_score_does_not_depend_on_its_batch_and_adds_up_as_documented(recipe_run, next_step_checkpoint):
    teacher = load(next_step_checkpoint)
    records = list(typed_records((recipe_run.bin / "test.jsonl").read_text().splitlines(), "test"))
    sources, texts = [source for source, _ in records], [teacher.split(text) for _, text in records]
    sources[1] = ""
    scores = teacher.score_sentences(texts, sources)
    for row in range(3):
        assert teacher.score([texts[row]], [sources[row]]) == pytest.approx([scores[row].reward], abs=1e-4)
    with_source, without = ([step for _, step in score.sentences] for score in scores[:2])
    (particularity,) = teacher._particularity(texts[:1], sources[:1])
    expected = _planned_score([*with_source, scores[0].end], particularity)
    assert particularity < 0 and scores[0].reward == pytest.approx(expected, abs=1e-4)
    assert scores[1].reward == pytest.approx((sum(without) + scores[1].end) / (len(without) + 1))


def test_a_texts_score_weighs_its_end_and_never_ties_with_a_hollow_texts():
    assert _planned_score([-1, -3, -0.5], -0.25) == pytest.approx(0.6 * -2 + 0.4 * -0.5 - 0.25)
    assert -8 < _planned_score([-4, -4, -4], -9) < _planned_score([-4, -4, -4], -5) < -7


def test_junk_does_not_mend_a_doubtful_end():
    assert _planned_score([*[-2] * 9, -7.5, -0.5], 0) < _planned_score([*[-2] * 9, -3], 0)


def test_each_unknown_word_after_a_sentences_first_costs(merit):
    none, one, three = (of_last(merit, "whisk flour" + " <unk>" * count) for count in (0, 1, 3))
    assert none == one > three + 0.2


def test_a_recipes_title_alone_is_not_held_to_the_plan(next_step_checkpoint):
    (score,) = load(next_step_checkpoint).score_sentences(["Warm the oil. Add the rice."], "Rice with peas")
    steps = [*(step for _, step in score.sentences), score.end]
    assert score.reward == pytest.approx(sum(steps) / 3)


def test_only_a_teacher_with_a_plan_guides_with_the_lower_end_bias(next_step_checkpoint):
    stored = load(Path(__file__).parents[2] / "fixtures/v1/next_step.pt")
    assert (stored.end_bias, load(next_step_checkpoint).end_bias) == (-3.5, -7)


def test_naming_a_word_of_the_source_twice_in_a_sentence_costs(merit):
    once, other_word_twice, twice = (of_last(merit, f"whisk flour {more}") for more in ("", "whisk", "flour"))
    assert once == other_word_twice > twice + 0.3


def test_an_unexpected_word_does_not_pay_by_being_sure_to_come_next(merit, monkeypatch):
    monkeypatch.setattr(merit.plan, "next_logits", lambda forecast, _: torch.full_like(forecast.logits, 9))
    assert of_last(merit, "whisk flour", "boil") < of_last(merit, "whisk flour", "the")


def test_two_words_earn_less_in_one_sentence_than_their_sum(merit, monkeypatch):
    monkeypatch.setattr("fairseq_coherence.teachers.small.merit.TOO_SOON", 0)  # a lone word pays it

    def earned(text):
        return 3.5 - 2 * math.log(math.expm1(-of_last(merit, text) / 2))

    assert earned("whisk flour") < earned("whisk") + earned("flour") - 0.1
