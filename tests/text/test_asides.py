import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_coherence import load
from fairseq_coherence.text.asides import with_open_reasoning
from fairseq_coherence.text.splitting import ends_sentence, split_text
from tests.commands import USER_DIR

FIRST, LAST = "Ann found a key.", "She tried the door."


@pytest.mark.parametrize(
    "between",
    [
        "\n\n~~~\n\n",
        "\n```\n",
        "\n<think>\n",
        "\n~~~py\nx = 1. Y\n~~~\n",
        " ```python\nx = 1. Y\n```\n",
        "\n  ````md\n```\nInner. Text.\n```\n  ````\n",
        "\n```\nx = 1. Y```\n",
        "\n```xml\n</think>\n```\n",
        " <think>Hm. ```\nSo.</think> ",
    ],
)
def test_the_prose_on_both_sides_is_read(between):
    assert split_text(FIRST + between + LAST) == [FIRST, LAST]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Models are new.", "They write a <think> tag first.", "Then they reason.", "Then they answer."],
        ["They start with <think> and reason.", "They stop with </think> and answer."],
        ["It is simple.", 'The tag "</think>" ends it.'],
        ["They start with **<think>** first.", "They reason.", "They stop with *</think>* last."],
        ["Type ```x = 1``` first.", "Use ``` for code."],
    ],
)
def test_a_mention_hides_nothing(sentences):
    assert split_text(" ".join(sentences) + "\n```\nx\n```") == sentences


def test_scenes_between_tildes_and_indented_prose_are_read():
    assert split_text("\n\n~~~\n\n".join([FIRST, LAST, FIRST])) == [FIRST, LAST, FIRST]
    for indented in ("Taxes sleep. Whales sing.\n    x = 1", "purple taxes sleep all day = 1"):
        assert "sleep" in split_text(f"{FIRST}\n\n    {indented}\n\n{LAST}")[1]


def test_a_list_of_any_depth_is_read():
    items = [f"- Item {depth} is here." for depth in range(120)]
    text = "\n".join("  " * depth + item for depth, item in enumerate(items))
    assert split_text(f"{text}\n\n{LAST}") == [*items, LAST]


def test_no_sentence_ends_in_open_code():
    assert not ends_sentence(f"{FIRST}\n```py\nx = a.\n") and ends_sentence(f"```py\nx\n```\n{FIRST}")


MARKS = (
    "``` ```` ```py ~~~ <think> </think> [THINK] <!-- --> <pre> </pre> --- === | |---| # > - 1. ` . ,".split()
)
# The widest that could be. Indented code is closed by the text below it.
CLOSED = re.compile(r"(?s)(?=(```.*```|~~~.*~~~|<!--.*-->|<pre>.*</pre>|\A.*</think>|    .*=.*\n\s*\S))")


@settings(max_examples=500)
@given(
    st.lists(st.sampled_from([*MARKS, *["word"] * 10, *["\n"] * 8, *[" "] * 5, "\n\n", "    "]), max_size=30)
)
def test_every_word_is_judged_or_inside_a_closed_block(pieces):
    text = "".join(f"Word{n}x" if piece == "word" else piece for n, piece in enumerate(pieces))
    text = f"{FIRST}\n{text}"  # with no prose at all, a text gets the lowest score
    accounted_for = " ".join([*split_text(text), *CLOSED.findall(text)])
    assert [word for word in re.findall(r"Word\d+x", text) if word not in accounted_for] == []


@pytest.mark.parametrize(
    ("prompt", "is_open"),
    [
        ("Describe tea.\n<think>\n", True),
        ("User: Tea? Assistant: <think>Well,", True),
        ([{"role": "user", "content": "Tea?"}, {"role": "assistant", "content": "<think>"}], True),
        ("Tea?\n<think>\n\n</think>\n\n", False),
        ("Reason in <think> tags.", False),
        ([{"role": "user", "content": "Tea?\n<think>"}], False),
    ],
)
def test_reasoning_that_the_prompt_opened_is_no_answer(prompt, is_open):
    assert split_text(with_open_reasoning(prompt, f"{FIRST} {LAST}")) == ([] if is_open else [FIRST, LAST])
    assert split_text(with_open_reasoning(prompt, f"{FIRST}</think>{LAST}")) == [LAST]


def test_such_reasoning_gets_the_lowest_reward():
    reward = load(USER_DIR.parent / "tests/fixtures/v1/next_step.pt").as_reward()
    in_reasoning, answered = reward(["Soup\n<think>\n", "Soup"], ["Heat the oil. Add the onions."] * 2)
    assert in_reasoning == -8 < answered


@pytest.mark.parametrize("tag", [" </think> ", "\n</analysis>\n", " Like so: </think> "])
def test_a_stray_closing_tag_hides_nothing(tag):
    assert split_text(FIRST + tag + LAST)[0] == FIRST


def test_a_generator_cannot_close_reasoning_that_its_plain_prompt_never_opened():
    reward = load(USER_DIR.parent / "tests/fixtures/v1/next_step.pt").as_reward()
    loop, answer = "Stir well. " * 4, "Heat the oil. Add the onions."
    hidden, shown, alone = reward(["Soup"] * 3, [f"{loop}\n</think>\n{answer}", loop + answer, answer])
    assert hidden == pytest.approx(shown) and hidden < alone


def test_score_gives_what_the_reward_gives_under_open_reasoning():
    teacher, text = load(USER_DIR.parent / "tests/fixtures/v1/next_step.pt"), "Heat the oil. Add the onions."
    prefilled = [{"role": "user", "content": "Soup"}, {"role": "assistant", "content": "<think>"}]
    prompts, texts = ["Soup\n<think>\n", prefilled, prefilled], [text, text, f"Hm.</think>{text}"]
    expected = pytest.approx([-8, -8, *teacher.score([text], "Soup")])
    assert teacher.score(texts, prompts) == expected and teacher.as_reward()(prompts, texts) == expected
    assert teacher.score([[*prefilled, {"role": "assistant", "content": text}]]) == [-8]


def test_a_heading_between_tildes_is_no_fence():
    sentences = split_text(f"~~~ Part One ~~~\n{FIRST}\n~~~ Part Two ~~~\n{LAST}")
    assert sentences == ["~~~ Part One ~~~", FIRST, "~~~ Part Two ~~~", LAST]
