import lxml.html
import pytest

from fairseq_coherence.teachers.scores import TextScore
from tests.commands import coherence
from tests.metrics.outputs import generated

GOLD = ["a b . c d ."] * 4
FIRST = ["a b . c d .", "x x . x x .", "x x . x d .", "x x . x d ."]
LAST = ["a b . x x .", "a b . c x .", "a b . c d .", "x . x . x ."]
SOURCES = ["Tom's dog", "A | B test", "tom 's cat", "rain"]


def page_of(arguments):
    result = coherence(f"report {arguments} --output page --resamples 20")
    assert result.code == 0, result.err
    return lxml.html.parse("page")


@pytest.fixture
def outputs(write):
    write(first=generated(FIRST, GOLD, sources=SOURCES), last=generated(LAST, GOLD, sources=SOURCES))


@pytest.mark.parametrize(
    ("flags", "ids"),
    [
        ("--pick best", "2 1"),
        ("--pick worst", "3 0"),
        ("--pick gains", "1 2"),
        ("--pick losses", "0 3"),
        ("--pick worst --by repeated_sentences", "3 0"),
        ("--id 3 0 1", "3 0 1"),
        ('--find "TOM\'S"', "0 2"),
    ],
)
def test_examples_are_picked(outputs, flags, ids):
    page = page_of(f"--hyp first last --examples 2 {flags}")
    assert page.xpath("//article/h3/span/text()") == ids.split()


def test_stories_get_no_cooking_columns(outputs):
    page = page_of("--hyp last --pick best")
    columns = [header.text_content() for header in page.xpath("//thead//th")]
    assert "order_f1" in columns and not any("action" in name or "state" in name for name in columns)
    assert not page.xpath("//*[contains(@class, 'action')]")
    assert page.xpath("//article[2]/h3/text()") == [" A | B test"]
    assert page.xpath("//article[2]//h4/span/text()") == ["rouge_l 83.33"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--id 4", "--id 4: the ids of last end at 3"),
        ("--find snow", "no title or source has this text"),
        ("--pick gains", "needs another --hyp"),
        ("--by bleu1", "--by needs --pick"),
        ("--pick best --by length_ratio", "choose from bleu1,"),
        ("--pick best --id 1", "not allowed with"),
        ("--src first", "last has 4 texts, but --src first has 16 sources"),
    ],
)
def test_a_wrong_choice_is_named(outputs, flags, message):
    result = coherence(f"report --hyp last --output page {flags}")
    assert result.code == 2 and message in result.err


def source_counter(texts, sources):
    """Gives each step minus the length of the source."""
    steps = [-len(source) for source in sources]
    return [TextScore(step, [(text[0], step)], step / 2) for text, step in zip(texts, steps, strict=True)]


@pytest.mark.parametrize("flags", ["--hyp typed", "--hyp plain --src sources"])
def test_a_next_step_teacher_needs_no_reference(write, checker, flags):
    checker.teacher.score_sentences = source_counter
    write(typed=generated(["a .", "b ."], sources=["x", "yyyy"]), plain=["a .", "b ."], sources=["x", "yyyy"])
    page = page_of(f"{flags} --teacher t --pick worst")
    assert page.xpath("//article//span/@title") == ["-4.000", "-2.000", "-1.000", "-0.500"]
    assert page.xpath("normalize-space(//tbody/tr/td[last()])") == "-2.50"
    assert "missing" not in page.getroot().text_content()
    del checker.teacher.score_sentences
    assert "give --src" in coherence("report --hyp plain --teacher t --output page").err
