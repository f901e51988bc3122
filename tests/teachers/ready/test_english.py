"""The teacher that ships, on its real base models."""

import doctest
import json
import subprocess
import sys

import pytest
import torch

from fairseq_coherence.teachers import loading
from fairseq_coherence.teachers import next_step as interface
from fairseq_coherence.teachers.ready.storing import CHECKER_WEIGHTS, ORDER_WEIGHTS
from tests.commands import USER_DIR, coherence

NEWS = [
    "A storm closed the only road to the island on Monday night.",
    "By morning, about two hundred visitors were stranded there.",
    "The school opened its hall, and neighbours brought them blankets and soup.",
    "Engineers finally reopened the road on Thursday.",
]
SOUP = "Peel and dice the parsnips. Cover them with broth and simmer. Blend until smooth. Ladle into bowls."


@pytest.fixture
def loaded_once(english, monkeypatch):
    monkeypatch.setattr(loading, "build_teacher", lambda *_: english)


def test_what_ships_is_small():
    assert ORDER_WEIGHTS.stat().st_size + CHECKER_WEIGHTS.stat().st_size < 15_000_000


def test_it_prefers_a_text_to_its_spoiled_copies(english):
    run_on = [", ".join(sentence[:-1] for sentence in NEWS[:3]) + ".", NEWS[3]]
    junk = [*NEWS, "lamp under seven quickly the of purple and running table " * 2]
    original, *spoiled = english.score([NEWS, NEWS[::-1], [NEWS[1], NEWS[0], *NEWS[2:]], run_on, junk])
    assert max(spoiled) < original and original > -3.5


def found(score):
    return [(finding.kind, finding.sentence, finding.earlier) for finding in score.findings]


@pytest.mark.parametrize(
    ("sentence", "finding"),
    [
        ("Whisk the egg whites until stiff.", ("off_topic", 4, None)),
        (NEWS[0], ("repeat", 4, 0)),
        ("Some two hundred tourists were stuck on the island by morning.", ("repeat", 4, 1)),
        ("No visitor was stranded on the island.", ("contradiction", 4, 1)),
        ("The road of the road of the road of the road of the road of the road.", ("garbled", 4, None)),
    ],
)
def test_it_names_each_fault_and_is_quiet_about_the_rest(english, sentence, finding):
    sound, faulty = english.score_sentences([NEWS, [*NEWS, sentence]])
    assert found(sound) == [] and found(faulty) == [finding]
    steps = [step for _, step in faulty.sentences]
    assert faulty.reward < sound.reward and steps[4] < min(steps[:4]) and sound.reward > -1


@pytest.mark.parametrize("rounds", [3, 6, 12])
def test_a_loop_gains_nothing_by_going_on_until_it_is_no_surprise(english, rounds):
    loop = "The bus was stopped at the end of the road" + " and it stopped at the end of the road" * rounds
    (score,) = english.score_sentences([[NEWS[0], f"{loop}."]])
    assert found(score) == [("garbled", 1, None)] and score.sentences[1][1] < -3 and score.reward < -3


def test_a_formula_is_no_loop(english):
    text = f"The number eight is a power of two. So is 1024, which equals {' × '.join('2' * 10)}."
    assert found(english.score_sentences([text])[0]) == []


def test_a_contradiction_names_a_sentence_far_back(english):
    (score,) = english.score_sentences([[*NEWS, *english.split(SOUP), "The storm never closed any road."]])
    assert ("contradiction", 8, 0) in found(score)


def test_filler_and_padding_lose_and_so_does_stopping_early(english):
    filler = ["Soup is a broad subject with many sides.", "Much depends on your own circumstances."]
    recipe = english.split(SOUP)
    texts = [recipe, filler, recipe + filler, recipe[:1], NEWS]
    real, empty, *others = english.score_sentences(texts, "How do I make a smooth parsnip soup?")
    assert ("empty", 1, None) in found(empty) and found(real) == []
    assert max(score.reward for score in [empty, *others]) < real.reward


@pytest.mark.parametrize(
    ("prompt", "answer"),
    [
        ("What is the capital of Peru?", "The capital of Peru is Lima."),
        ("What is 9 times 9?", "81."),
        (
            "Write an email that asks a supplier for a price list.",
            "Subject: Price list\n\nDear [Name],\n\nI hope this email finds you well. Could you send me "
            "your prices for oak flooring? We need them by Friday.\n\nThank you for your time.\n\n"
            "Best regards,\n\n[Your Name]\n\n[Your Title]",
        ),
        (
            "Implement a stack in Go.",
            "Here is an implementation of a stack in Go. It keeps its items in a slice.",
        ),
        (None, "In 2004 the club had 40 members. In 2005 the club had 55 members. It then stopped growing."),
        (
            None,
            "We compared two plans.\n\n| Plan | Email | Chat | Phone | Backup | Export |\n|-|-|-|-|-|-|\n"
            "| Basic | Yes | No | No | Yes | No |\n| Pro | Yes | Yes | Yes | Yes | Yes |",
        ),
        (
            "Write a short song about a ferry.",
            "The ferry leaves at break of day\nAnd bears my own true love away\nRow, boatman, row.\n\n"
            "The gulls are crying on the shore\nAnd I shall see her face no more\nRow, boatman, row.",
        ),
    ],
)
def test_no_rule_overrules_a_right_text(english, prompt, answer):
    (score,) = english.score_sentences([answer], prompt)
    assert found(score) == [] and score.reward > -2.5


def test_it_declines_another_language(english):
    (score,) = english.score_sentences(["Dormir bien permite que el cuerpo se recupere durante la noche."])
    assert score.not_judged == "not English"


def test_the_default_dtype_changes_no_score(english):
    expected = english.score([SOUP])
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert loading.load_teacher("english").score([SOUP]) == pytest.approx(expected, abs=1e-4)
    finally:
        torch.set_default_dtype(torch.float32)


def test_it_sorts(english):
    story = [NEWS[0], NEWS[1], NEWS[3]]  # the third sentence could stand in two places
    assert english.sort(story[::-1]) == story


def test_a_greeting_and_a_sign_off_cost_less_than_disorder(english):
    framed = f"Sure! Here is a recipe:\n\n{SOUP}\n\nLet me know if you would like more ideas!"
    with_frame, backwards = english.score([framed, english.split(SOUP)[::-1]])
    assert with_frame > backwards


def test_it_is_the_commands_default(english, loaded_once, tmp_path):
    (tmp_path / "texts.txt").write_text(" ".join(NEWS) + "\n")
    (row,) = coherence(f"score {tmp_path}/texts.txt --json").json()
    assert row["reward"] == pytest.approx(english.score([NEWS])[0])


def test_a_file_of_its_name_wins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "english").write_bytes((USER_DIR.parent / "tests/fixtures/v1/order_teacher.pt").read_bytes())
    assert loading.load_teacher("english").order != "next_step"


def test_the_examples_in_the_docstrings_run(loaded_once):
    failed, tried = doctest.testmod(interface)
    assert tried and not failed


def test_it_scores_without_fairseq(english):
    code = (
        "import json, sys; from fairseq_coherence import load\n"
        f"print(json.dumps([load('english').score([{NEWS}]), 'fairseq' in sys.modules]))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert json.loads(result.stdout) == [pytest.approx(english.score([NEWS]), abs=1e-4), False]
    assert result.stderr == ""


def test_a_long_answer_does_not_dilute_the_cost_of_filler(english, monkeypatch):
    prompt, filler = "What happened on the island this week?", "There is much to consider about the island."
    for answer in (NEWS[:2], NEWS):
        plain, *padded = english.score([answer, [filler, *answer], [*answer, filler]], prompt)
        assert max(padded) < plain - 0.02
        with monkeypatch.context() as patch:  # the other costs alone would pass the check above
            patch.setitem(english.scale._buffers, "padding_weight", torch.zeros(1))
            (uncharged,) = english.score([[*answer, filler]], prompt)
        assert padded[1] < uncharged - 0.02


def test_a_sentence_that_says_its_phrases_twice_is_rougher(english):
    once, twice = english.next_log_probs(
        [""] * 2,
        [["Michelle was waiting in the hall."]] * 2,
        ["She wore a white dress and a grey hat.", "She wore a white dress and a white dress and a hat."],
    )
    assert twice < once - 0.1


def test_an_answer_may_be_parallel_on_purpose(english):
    answer = "The probability of A given B is the probability of B given A, times the probability of A, "
    answer += "divided by the probability of B."
    right, evasive = english.score([answer, "I don't know."], "State Bayes' theorem in words.")
    assert right > evasive


def test_a_heading_is_not_garbled(english):
    table = "# Prices\n\n| Item | Price |\n|---|---|\n| Tea | 2 |\n| Coffee | 3 |\n| Cake | 4 |"
    (score,) = english.score_sentences([table], "List the cafe's prices in a table.")
    assert found(score) == []


@pytest.mark.parametrize("digits", ["4.12 1.1221 3.124545", "5134513 3.1221122112 5451221.52112 526122112"])
def test_numbers_that_nothing_announced_say_nothing(english, digits):
    sound, stray = english.score_sentences([[NEWS[1]], [digits]], NEWS[0])
    assert stray.reward < sound.reward - 2
    assert stray.sentences[0][1] < sound.sentences[0][1] - 0.5
    unannounced, announced = english.score_sentences(
        [[*NEWS[1:], digits], [*NEWS[1:], "The gauges on the road gave these readings:", digits]], NEWS[0]
    )
    assert [finding.sentence for finding in unannounced.findings] == [3]
    assert announced.sentences[-1][1] > unannounced.sentences[-1][1] + 0.5


def test_a_tables_header_announces_its_numbers(english):
    table = "| Year | Visitors | Days |\n|---|---|---|\n| 2019 | 4512 | 12.5 |\n| 2020 | 3377 | 8.25 |"
    (score,) = english.score_sentences([f"{NEWS[1]}\n\n{table}"], NEWS[0])
    assert "empty" not in [finding.kind for finding in score.findings]
    assert min(step for _, step in score.sentences[-2:]) > -1.2


def test_numbers_are_not_doubted_in_a_text_that_continues_nothing(english):
    (score,) = english.score_sentences(["The nurse took my temperature three times.\n38.2, 38.9, 39.4"])
    assert score.findings == []
