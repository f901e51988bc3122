"""What a run says of its texts."""

import pytest

from fairseq_coherence.criterions.scst_settings import SelfCriticalConfig, Settings
from fairseq_coherence.policy.monitoring import CollapseWatch, SampleDump, sums
from fairseq_coherence.rewards.formula import Formula
from fairseq_coherence.rewards.terms import Resources
from fairseq_coherence.rewards.texts import Texts
from fairseq_coherence.teachers.scores import Finding, TextScore


class Teacher:
    """Finds a sentence empty if it has "um", and does not judge a text with "hola"."""

    def score_sentences(self, texts, sources):
        return [
            TextScore(float("nan"), [], not_judged="not English")
            if "hola ." in text
            else TextScore(
                -1.0,
                [(each, -1.0) for each in text],
                findings=[Finding("empty", place, 0.9) for place, each in enumerate(text) if "um" in each],
            )
            for text in texts
        ]


def judged(written):
    texts = Texts([[]], [[]], [text.split() for text in written], [0] * len(written), ["."])
    formula = Formula("next_step", Resources({"next_step": Teacher()}, list, 6, False))
    return range(len(written)), texts, formula(texts)


def test_findings_are_counted_by_kind_and_a_text_that_is_not_judged_gets_the_lowest_reward():
    rows, texts, rewards = judged(["um . a . um b .", "a .", "hola ."])
    totals = sums("sample", rows, texts, rewards)
    assert (totals["sample_found_empty"], totals["sample_found_repeat"]) == (2, 0)
    assert rewards.totals == [-1, -1, -8]


def test_a_text_with_no_sentence_counts_as_one_empty_sentence(tmp_path):
    totals = sums("sample", *judged(["", "a . b .", "um ."]))
    assert (totals["sample_found_empty"], totals["sample_sentences"]) == (2, 4)
    SampleDump(tmp_path / "dump").write(1, [0], *judged([""])[1:], sampled=1)
    assert '"findings": ["empty"]' in (tmp_path / "dump").read_text()


@pytest.mark.parametrize(
    ("first", "later", "warning"),
    [
        ("a{0} b{0} c{0} .", "d{0} e{0} f{0} .", None),
        ("a b c .", "a b c .", None),
        ("a{0} b{0} c{0} .", "a b c d{0} . e f g .", "grow alike"),
        ("a{0} b{0} c{0} .", "um{0} e{0} f{0} .", "grow empty"),
    ],
)
def test_texts_that_grow_alike_or_empty_are_reported_once(caplog, first, later, warning):
    watch = CollapseWatch("Do this.")
    for form in (first, later, later):
        watch.observe_texts(*judged([form.format(number) for number in range(32)]))
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)


def test_with_no_references_texts_are_held_to_their_own_first_length(caplog):
    watch = CollapseWatch("Do this.")
    for length in [40] * 10 + [25] * 10:
        watch.observe_lengths(length, None)
    assert not caplog.messages
    for _ in range(10):
        watch.observe_lengths(5, None)
    assert len(caplog.messages) == 1 and "down from 40" in caplog.text


def test_the_advice_names_only_what_the_run_can_change():
    def advice(has_references, **flags):
        settings = Settings.of(SelfCriticalConfig(**flags), ["next_step"], True, has_references)
        return settings.advice_on_collapse(has_references)

    assert "--credit" not in advice(True) and "--end-bias" in advice(True) and "--rl-weight" in advice(True)
    assert "--rl-weight" not in advice(False)
    assert "--credit sequence" in advice(True, credit="sentence")
