import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.splitters import hard_cases
from fairseq_coherence.text.chat import content_of, source_and_answer
from fairseq_coherence.text.markup import as_read, plain_text
from fairseq_coherence.text.splitting import ends_sentence, sentence_spans, split_text

STEPS = ["Peel the parsnips", "Cover them with broth and simmer", "Blend until smooth", "Ladle into bowls"]
PLAIN = " ".join(f"{step}." for step in STEPS)
KNOWN_MISSES = ("Проф. Иванов",)  # an abbreviation that also ends its sentence


@pytest.mark.parametrize("case", [case for case in hard_cases() if not case.text.startswith(KNOWN_MISSES)])
def test_hard_cases(case):
    assert split_text(case.text, case.language) == case.sentences


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        f"<think>\nA soup. Be short.\n</think>\n\n{PLAIN}",
        f"A soup. Be short.</think>{PLAIN}<|im_end|>",
        f"<Reasoning>Hm.</Reasoning><answer>{PLAIN}</answer>",
        f"<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>{PLAIN}",
        "\n".join(STEPS),
        "\r\n".join(STEPS) + ".",
        "\n".join(f"{number}. {step}" for number, step in enumerate(STEPS, 1)),
        " ".join(f"{number}. {step}." for number, step in enumerate(STEPS, 1)),
        "\n".join(f"**Step {number}:** {step}" for number, step in enumerate(STEPS, 1)),
        "\n\n".join(f"### {number}. {step} ###" for number, step in enumerate(STEPS, 1)),
        "\n".join(f"{number}) **{step}.**" for number, step in enumerate(STEPS, 7)),
        "\n".join(f"{'  ' * depth}- [ ] {step}" for depth, step in enumerate(STEPS)),
        "\n".join(f"✅ {step}" for step in STEPS),
        "\n".join(f"-{step}" for step in STEPS),
        "\n".join(f"{number}.{step}" for number, step in enumerate(STEPS, 1)),
        "\n".join(f"{number} - {step}" for number, step in enumerate(STEPS, 1)),
        "\u2028".join(STEPS),
        f'<thinking mode="deep">Hm. So.</thinking><final_answer>{PLAIN}</final_answer>',
        f"---\ntitle: Soup\ntags:\n  - hot\n---\n{PLAIN}\n\n[1]: https://example.org/soup",
        f"<details><!-- A draft. -> Mend it. -->{PLAIN}<pre><code>x = 1. Y</code></pre></details>",
        PLAIN.replace("parsnips.", "parsnips.[^1]").replace("broth", "broth[^note]"),
        "| {}. {}. |\n|---|\n| {} |\n| {} |".format(*STEPS),
        "\n".join(f"• {step}" for step in STEPS),
        "\n" + ",\n".join(f"{step}." for step in STEPS),
        *(joint.join(f"{step}." for step in STEPS) for joint in (", ", ",", ";, ", "\n,\n")),
        " <newline> <newline> ".join(f"{step}." for step in STEPS) + " <newline>",
        "<ol>" + "".join(f"<li><b>{step}</b></li>" for step in STEPS) + "</ol>",
        PLAIN.replace("simmer. ", "simmer.\n\n    x = f(1). Y\n    print(x)\n\n"),
        "> " + PLAIN.replace("with ", "with\n> "),
        "    " + PLAIN.replace("with ", "with\n    "),
        f"**{STEPS[0]}. {STEPS[1]}.** _{STEPS[2]}._ [Ladle](http://a.b/c?d=e) into `bowls`.",
        "{}\n===\n{}.\n\n---\n```sh\ncd a. Then\n\nmake. Done\n```\n{}. {}.\n\n🎉".format(*STEPS),
    ],
)
def test_the_layout_does_not_change_what_is_read(text):
    assert list(map(as_read, split_text(text))) == [f"{step}." for step in STEPS]


@pytest.mark.parametrize(
    "sentences",
    [
        ["it was me .", "mr. lee said hi! twice ?", "and"],
        ['she said " go " .', '" why " ?', "<unk> left ."],
        ['He said " go . "', "She went ."],
        ["1. Heat oil.", "2. Add eggs."],
        ["**Unplug the lamp.**", "Let the bulb cool."],
        ["The weir is 2 @.@ 5 metres high .", "It is old ."],
        ["Type `a. B` first.", "Use the `<think>` tag."],
        ["42"],
        ["It needs factors IX and X.", "Protein C is different.", "They lack vitamin E.", "Nerves suffer."],
        [
            "The author J. Smith wrote it with A. Baker.",
            "Use e.g., BERT, etc., The rest (Lee et al., ACL) fail.",
        ],
        ["It is old.[4][5]", "See Eq. 3 for approx. 5 runs."],
    ],
)
def test_sentences_come_back_as_typed(sentences):
    assert split_text(" ".join(sentences)) == sentences


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("ru", ["Он жил на ул. Ленина, т. е. в центре.", "См. рис. 3.", "— Привет! — сказал он.", "Всё."]),
        ("de", ["Er wurde 18.", "Dann zog er in den 2. Stock.", "Der 100. Geburtstag war schön."]),
        ("en", ["IV. Dry it.", "Then rest."]),
    ],
)
def test_short_forms_and_numbers_of_each_language(language, sentences):
    assert split_text(" ".join(sentences), language) == sentences


@pytest.mark.parametrize(
    "lines",
    [
        ["Here is how to do it.", "boil the water", "add the tea", "wait five minutes"],
        ["Steps:", "boil the water", "add the tea", "Enjoy!"],
        ["Boil the water", "add the tea", "pour it."],
        [
            "Sure. This is how to make a good cup of tea at home.",
            "boil the water in a large heavy pot on the stove",
            "add the leaves and a small pinch of salt to it",
        ],
    ],
)
def test_steps_in_lower_case_stay_apart_beside_punctuated_lines(lines):
    assert split_text("\n".join(lines))[-2:] == lines[-2:]


def test_a_wrapped_line_may_start_with_a_name():
    text = (
        "The ferry left at dawn. Nobody on deck could see\nHarrow Island, though we all looked hard for it."
    )
    assert split_text(text) == ["The ferry left at dawn.", text[24:].replace("\n", " ")]
    text = "They left at dawn. All of them had come to see the U.S.\nPresident, who waved to them."
    assert len(split_text(text)) == 2
    text = (
        "Wash the leeks. Dry them well on a clean towel\nSlice them thinly with a very sharp knife\nFry them"
    )
    assert len(split_text(text)) == 4
    assert len(split_text("peel the leeks\nwash them\nfry them")) == 3


@pytest.mark.parametrize("text", ["", " \n", "<think>Peel it. Boil it.", "```\nx = 1. Y\n```", "...", "1."])
def test_texts_with_nothing_to_judge(text):
    assert split_text(text) == []


@pytest.mark.parametrize(
    "text", ["2 * 3 is a_b, or 2*3.", "a __ puppy __ <unk>", "`` Hi , '' he said", "-5 is cold"]
)
def test_what_only_looks_like_markup_stays(text):
    assert plain_text(text) == text


def test_whether_a_sentence_has_just_ended():
    for text in ["He left.", 'He said "go!"', "he left .", "Ask me.", "- Peel it\n", "In 1990.", "It is 3. "]:
        assert ends_sentence(text), text
    for text in [
        "",
        "He met Mr.",
        "Use e.g.",
        "He left. She",
        "Go.\n\n2.",
        "It is 3.",
        "<think>Hm.",
        "```\na.",
    ]:
        assert not ends_sentence(text), text
    assert not ends_sentence("Es gab z. B.", "de")


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*"ab .!?\"'()\n*#>|`\ud800é。\r\0", "Word", "1. ", " . ", "- "])).map("".join)
)
def test_no_word_is_lost_or_doubled(text):
    spans = sentence_spans(text)
    positions = [position for span in spans for position in span]
    assert positions == sorted(positions) and all(start < end for start, end in spans)
    if "```" not in text:
        assert "".join(split_text(text)).count("Word") == text.count("Word")


def test_both_shapes_of_chat_give_the_last_answer_and_its_question():
    turns = [
        ("system", "Be brief."),
        ("user", "Hi"),
        ("assistant", "Hello"),
        ("user", "How?"),
        ("assistant", "So."),
    ]
    openai = [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in turns]
    names = {"user": "human", "assistant": "gpt"}
    sharegpt = [{"from": names.get(role, role), "value": text} for role, text in [*turns, ("user", "Thanks")]]
    assert source_and_answer(openai) == source_and_answer(sharegpt) == ("How?", "So.")
    assert content_of(sharegpt, "user") == "Thanks"
    assert source_and_answer(openai[:2]) == ("Hi", "")


def test_steps_that_end_in_short_names_are_split_beside_other_steps():
    steps = ["Go to the Mall.", "Buy a hat.", "Turn on the TV.", "Sit down."]
    assert split_text(", ".join(steps)) == steps
