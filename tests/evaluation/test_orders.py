import lxml.html
import pytest

from tests.commands import coherence
from tests.metrics.outputs import generated


def orders(write, texts, trees, flags=""):
    write(out=generated(texts, trees=trees))
    return coherence(f"orders out --json {flags}").json()


def lateness(groups):
    return {group["name"]: group["lateness"] for group in groups}


@pytest.mark.parametrize(
    ("tree", "expected", "right", "depth", "span"),
    [
        ("0-1 1-2 2-3 3-4", [0, 25, 50, 75, 100], 100, 5, 1),
        ("4-3 3-2 2-1 1-0", [100, 75, 50, 25, 0], 0, 5, 1),
        ("2-1 2-3 1-0 3-4", [87.5, 37.5, 0, 37.5, 87.5], 50, 3, 4 / 3),
    ],
)
def test_each_fixed_order_shows_in_the_positions(write, tree, expected, right, depth, span):
    found = orders(write, ["a b c d e"], [tree])
    assert list(lateness(found["by_position"]).values()) == expected
    assert [found[key] for key in ("right_children", "mean_depth", "mean_span")] == [right, depth, span]


def test_words_and_levels_worked_by_hand(write):
    texts, trees = ["the dog .", "the cat .", "hi", ""], ["2-0 0-1", "2-1 1-0", "", ""]
    found = orders(write, texts, trees)
    assert lateness(found["by_word"]) == {".": 0, "cat": 50, "hi": 50, "the": 75, "dog": 100}
    assert found["by_word"][3] == {"name": "the", "count": 2, "lateness": 75, "mean_level": 2.5, "roots": 0}
    assert found["by_level"][0] == {"level": 1, "count": 3, "commonest": [[".", 2], ["hi", 1]]}
    assert lateness(found["by_frequency"]) == {"ranks 1-10": 70, "punctuation": 0}
    assert (found["trees"], found["mean_length"], found["mean_depth"]) == (4, 1.75, 1.75)
    assert list(lateness(orders(write, texts, trees, "--min-count 2")["by_word"])) == [".", "the"]
    rows = [line.split() for line in coherence("orders out --top 1").out.splitlines()]
    assert [".", "2", "0", "1.0", "100"] in rows and ["dog", "1", "100", "3.0", "0"] in rows
    assert not any(row[:1] == ["the"] for row in rows)


def test_frequencies_come_from_the_training_texts(write):
    write(train=["a b c d e f g h i j"] * 2 + ["k"])
    found = orders(write, ["j k z"], ["0-1 1-2"], "--train train")
    assert lateness(found["by_frequency"]) == {"ranks 1-10": 0, "ranks 11-100": 50, "rarer": 100}


@pytest.mark.parametrize(
    ("trees", "message"),
    [(None, "decode a tree model with --print-alignment"), (["0-1 1-2"], "--post-process")],
)
def test_output_without_fitting_trees_is_refused(write, trees, message):
    write(out=generated(["a b"], trees=trees))
    result = coherence("orders out")
    assert result.code == 2 and "out, sample 0" in result.err and message in result.err


def test_the_words_of_a_template_are_given_and_not_written(write):
    found = orders(write, ["i love my old dog ."], ["2-2 5-5 2-0 5-4 0-1 4-3"])
    assert lateness(found["by_word"]) == pytest.approx(
        {"i": 50 / 3, "dog": 50 / 3, "love": 250 / 3, "old": 250 / 3}
    )
    shape = ("given_words", "written_words", "mean_length", "mean_depth", "mean_span", "right_children")
    assert [found[key] for key in shape] == [2, 4, 6, 2, 1, 50]
    assert coherence("trees out --json").json()[0]["fixed"] == [2, 5]
    assert coherence("report --trees out --output page").code == 0
    page = lxml.html.parse("page")
    assert page.xpath("//g[@class='given']/text/text()") == ["my", "."]
    assert page.xpath("//g[@class='node']/text/text()") == ["i", "1", "dog", "2", "love", "3", "old", "4"]
