"""What every next-step teacher does, on one that likes every sentence."""

import math

import numpy as np
import pytest
import torch

from fairseq_coherence.errors import UserError
from fairseq_coherence.teachers.floors import FlooredTeacher, Floors
from fairseq_coherence.teachers.repeats import is_repeat
from fairseq_coherence.text.splitting import split_text

FIRST = "The keeper climbed the stairs of the old lighthouse."
OTHERS = [f"Wave {number} broke." for number in range(30)]


class Lenient(FlooredTeacher):
    reads_source = True
    delimiters = (".",)
    _split = split_as_typed = staticmethod(split_text)
    _best_order = None
    network = torch.nn.Linear(1, 1)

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


def test_a_repeat_and_a_loop_are_findings():
    (score,) = Lenient().score_sentences([[OTHERS[0], FIRST, OTHERS[1], FIRST, "on and " * 9]], "x")
    assert [(each.kind, each.sentence, each.earlier) for each in score.findings] == [
        ("repeat", 3, 1),
        ("garbled", 4, None),
    ]


def test_a_floor_stays_only_where_the_corpus_lacks_such_texts():
    prose, song = [FIRST, *OTHERS[:3]], [FIRST, *OTHERS[:3], FIRST]
    assert Floors.of_corpus([prose] * 30 + [[FIRST], song]) == Floors(one_sentence=True, repeats=True)
    teacher = Lenient()
    teacher.floors = Floors.of_corpus([prose, [FIRST], song])
    assert teacher.score([[FIRST], song, [FIRST] * 4], "x") == pytest.approx([-0.1, -0.1, -8])
    assert teacher.next_log_probs(["x"], [prose], [FIRST]) == [0]


@pytest.mark.parametrize(
    "text",
    [
        "Dormir bien permite que el cuerpo se recupere. Por eso, quien duerme poco recuerda menos.",
        "DER HUND LIEGT IM GARTEN. ER WARTET AUF DEN BALL.",
        "Кошка спит на окне. Потом она идёт на кухню.",
        "我喜欢猫。它们很可爱。",
    ],
)
def test_another_language_gets_no_score_and_the_lowest_reward(text):
    declined, judged = Lenient().score_sentences([text, "Ann ate a crème brûlée. Très bon, she said."], "x")
    assert math.isnan(declined.reward) and declined.not_judged == "not English" and not declined.findings
    assert judged.reward == pytest.approx(-0.1) and judged.not_judged is None
    assert Lenient().as_reward()(prompts=["x"], completions=[text]) == [-8]


def test_a_conversation_is_its_own_source():
    chat = [{"role": "user", "content": "Tell me."}, {"role": "assistant", "content": "One. Two."}]
    assert Lenient().score([chat]) == Lenient().score(["One. Two."], "Tell me.") == pytest.approx([-0.8])


def test_columns_go_in_as_they_are_with_their_gaps():
    datasets, pandas = map(pytest.importorskip, ("datasets", "pandas"))
    columns = {"answer": ["One. Two.", None, "Up. Down."], "prompt": [None, "ab", "abc"]}
    frame, dataset = pandas.DataFrame(columns, index=[7, 5, 0]), datasets.Dataset.from_dict(columns)
    for table in (frame, frame.convert_dtypes(), dataset, dataset.data, frame.to_records()):
        assert Lenient().score(table["answer"], table["prompt"]) == pytest.approx([0, -8, -0.3])
    split = datasets.Dataset.from_dict({"text": [["One.", "Two."]]}).to_pandas().text  # its cells are arrays
    assert Lenient().score(split, "x") == pytest.approx([-0.1])
    for whole in (frame, dataset, columns):
        with pytest.raises(UserError, match="one column of a table"):
            Lenient().score(whole)


def test_a_reward_takes_gaps_and_arrays_as_score_does():
    completions = [math.nan, None, [], np.array(["One.", "Two."])]
    assert Lenient().as_reward()(["x"] * 4, completions) == pytest.approx([-8, -8, -8, -0.1])


def test_sort_takes_any_iterable_and_refuses_the_rest():
    teacher = Lenient()
    teacher._best_order = lambda sentences, source: [1, 0]
    assert teacher.sort(iter(["One.", "Two."])) == ["Two.", "One."]
    for wrong in (None, 5, "One. Two.", ["One.", None]):
        with pytest.raises(UserError, match="a list of sentences"):
            teacher.sort(wrong)


def test_a_notebook_shows_the_findings_and_the_text_stays_text():
    page = Lenient().score_sentences([[FIRST, "<script>go()</script>", FIRST]], "x")._repr_html_()
    assert "repeats sentence 1" in page and "&lt;script&gt;" in page and "<script>" not in page


def test_a_name_over_and_over_is_no_other_language():
    assert Lenient().score(["Ann. Ann Ann. Ann Ann Ann. " * 9], "x") == [-8]
