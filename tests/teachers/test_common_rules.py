"""What every next-step teacher does, on one that likes every sentence."""

import pytest

from fairseq_coherence.errors import UserError
from fairseq_coherence.teachers.next_step import NextStepTeacher
from fairseq_coherence.teachers.repeats import is_repeat
from fairseq_coherence.text.splitting import split_text

FIRST = "The keeper climbed the stairs of the old lighthouse."
OTHERS = [f"Wave {number} broke." for number in range(30)]


class Lenient(NextStepTeacher):
    reads_source = True
    delimiters = (".",)
    _split = split_as_typed = staticmethod(split_text)
    _best_order = None

    def _steps(self, texts, sources):
        return [[-len(source) / 10] * (len(text) + 1) for text, source in zip(texts, sources, strict=True)]

    def _next_steps(self, sources, prefixes, candidates):
        return [0.0] * len(candidates)


@pytest.mark.parametrize(
    "again",
    [
        FIRST,
        "the keeper climbed the stairs of the old lighthouse",
        "The keeper climbed the steps of the old lighthouse.",
        "Then the keeper climbed the stairs of the old lighthouse again, slowly and with a lamp.",
        "The keeper climbed the stairs of the lighthouse!",
    ],
)
def test_a_repeat_of_any_earlier_sentence_scores_lowest(again):
    (score,) = Lenient().score_sentences([[FIRST, *OTHERS, again]], "x")
    assert [step for _, step in score.sentences] == [-0.1] * 31 + [-8]
    assert Lenient().next_log_probs([None] * 2, [[FIRST, *OTHERS]] * 2, [again, "It rained."]) == [-8, 0]


def test_sentences_that_only_share_a_pattern_are_no_repeats():
    assert not is_repeat("Stir in the sugar.", ["Stir in the salt."])
    assert not is_repeat("The keeper slept in the old lighthouse.", [FIRST])


def test_a_reward_never_stops_a_run_and_agrees_with_score():
    teacher = Lenient()
    hollow = [
        "",
        " \n",
        "One sentence.",
        "<think>Hm. So.",
        "It goes on. " * 5,
        "Up we go. Down we fall. " * 2,
    ]
    overlong = "\n".join(f"Line {number} ends." for number in range(2001))
    rewards = teacher.as_reward()(prompts=["x"] * 9, completions=[*hollow, overlong, None, "One. Two."])
    assert rewards == pytest.approx([-8] * 8 + [-0.1])
    assert teacher.score(hollow, "x") == [-8] * 6
    with pytest.raises(UserError, match="the limit is 2,000"):
        teacher.score([overlong])


@pytest.mark.parametrize("padding", ["", " ", "!!!", "\U0001f600"])
def test_items_without_words_do_not_rescue_a_hollow_list(padding):
    hollow = [[padding] * 2, [FIRST, padding], [FIRST, FIRST, padding]]
    assert Lenient().score([*hollow, [FIRST, padding, OTHERS[0]]], "x") == pytest.approx([-8, -8, -8, -0.1])


def test_one_source_serves_all_texts_and_none_warns_once(caplog):
    teacher, texts = Lenient(), ["One. Two.", "Three. Four."]
    for source in ("abc", [{"role": "user", "content": "abc"}]):
        assert teacher.score(texts, source) == pytest.approx([-0.3, -0.3])
    assert not caplog.records
    teacher.score(texts), teacher.score(texts)
    assert ["trained with sources" in record.message for record in caplog.records] == [True]


@pytest.mark.parametrize("loop", ["pour it into the " + "bottom of the " * 9, "calories " + "* " * 30])
def test_a_loop_of_words_or_of_marks_scores_lowest_in_a_text_and_as_a_candidate(loop):
    assert Lenient().score([[FIRST, "It rained.", loop]]) == [-8]
    assert Lenient().next_log_probs([None], [[FIRST]], [loop]) == [-8]
