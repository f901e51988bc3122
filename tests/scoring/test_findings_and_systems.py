import json

import lxml.html
import pytest
import torch

from fairseq_coherence.devices import choose_device
from tests.checker import json_lines, write_rows
from tests.commands import coherence

SOUND, FAULTY, SPANISH = "It burned. All fled.", "It burned. All fled. It never burned.", "¿Qué tal? Bien."
FINDING = {"kind": "contradiction", "sentence": 2, "probability": 0.9, "earlier": 0}
SYSTEMS = "in.csv --source-field prompt --text-field answer --system-field model"


def test_findings_and_texts_that_are_not_judged_reach_every_output(checker, tmp_path):
    write_rows(tmp_path / "in.jsonl", [{"text": text} for text in (FAULTY, SPANISH, "Lima.")])
    printed = coherence("score in.jsonl")
    assert [line for line in printed.out.splitlines() if "<-" in line or "not judged" in line] == [
        "    -1.000  It never burned.   <- contradicts sentence 1",
        "        text 1 is not judged: not English",
    ]
    assert printed.out.endswith(f"-1.500  mean reward of 2 texts in in.jsonl\n{checker.teacher.signature}\n")
    assert printed.err == "skipped 1: not judged, not English (in.jsonl, line 2)\n"

    entries = coherence("score in.jsonl --json --output out.jsonl").json()
    assert [(each["reward"], each["findings"]) for each in entries] == [(-2, [FINDING]), (None, []), (-1, [])]
    assert [
        (row["coherence"], row["findings"], row["not_judged"]) for row in json_lines(tmp_path / "out.jsonl")
    ] == [
        (-2, [FINDING], None),
        (None, [], "not English"),
        (-1, [], None),
    ]
    assert coherence("score in.jsonl --json --summary").json() == {
        "reward": -1.5,
        "texts": 2,
        "findings": {"contradiction": 1},
        "not_judged": {"not English": 1},
        "signature": checker.teacher.signature,
    }


def test_a_file_with_nothing_to_judge_has_no_mean(checker, tmp_path):
    write_rows(tmp_path / "in.jsonl", [{"text": SPANISH}])
    assert coherence("score in.jsonl --json --summary").json()["reward"] is None
    assert "No text of in.jsonl was judged" in coherence("score in.jsonl").out
    assert coherence("report in.jsonl --output page.html").code == 0


def test_rerank_scores_all_sources_at_once_and_passes_over_what_is_not_judged(checker, tmp_path):
    answers = {"a": [SPANISH, FAULTY, SOUND], "b": [SPANISH, SPANISH], "c": [SPANISH, FAULTY]}
    write_rows(tmp_path / "in.jsonl", [{"q": q, "text": text} for q in answers for text in answers[q]])
    assert coherence("rerank in.jsonl --source-field q").out.splitlines() == [SOUND, "", FAULTY]
    assert list(map(len, checker.calls)) == [7]
    assert coherence("rerank in.jsonl --source-field q --json").json()[0]["scores"] == [None, -2, -1]
    result = coherence("rerank in.jsonl --source-field q --pairs --json")
    assert result.json() == [{"prompt": "a", "chosen": SOUND, "rejected": FAULTY}]
    assert "skipped 4: not judged, not English" in result.err and "2 of 3 sources give no pair" in result.err


@pytest.fixture
def answers(checker, tmp_path):
    """On the sources that they share, `new` is worse. It also has sound answers to sources of its own."""
    rows = [("old", f"q{n}", SOUND) for n in range(30)] + [("old", "hard", "Whales. " * 5)] * 10
    rows += [("new", f"q{n}", FAULTY if n % 2 else SOUND) for n in reversed(range(2, 30))]
    rows += [("new", "q0", SPANISH), ("new", "easy", SOUND), ("", "q1", SOUND)]
    write_rows(
        tmp_path / "in.csv", [dict(zip(("model", "prompt", "answer"), row, strict=True)) for row in rows]
    )


def test_systems_are_compared_on_the_sources_that_they_share(answers, checker):
    result = coherence(f"score {SYSTEMS} --summary --json")
    old, new = result.json()["systems"]
    assert (old["name"], old["scores"]["coherence"], old["differences"]) == ("old", -90 / 40, {})
    assert new["scores"]["coherence"] == pytest.approx(-43 / 29)
    change = new["differences"]["coherence"]
    assert change["delta"] == -0.5 and -0.75 < change["low"] < -0.6 and -0.4 < change["high"] < -0.25
    assert new["scores"]["contradiction"] == pytest.approx(100 * 14 / 72) and new["scores"]["off_topic"] == 0
    assert new["scores"]["mean_length"] == pytest.approx((29 * 4 + 14 * 3) / 29)
    assert old["counts"] == {"texts": 40, "not_judged": 0, "unpaired": 12}
    assert new["counts"] == {"texts": 29, "not_judged": 1, "unpaired": 1, "pairs": 28}
    assert (
        result.json()["signature"].startswith(checker.teacher.signature) and "1: of no system" in result.err
    )
    line = next(
        line for line in coherence(f"score {SYSTEMS} --summary").out.splitlines() if line[:3] == "new"
    )
    assert line.split()[:7] + line.split()[-1:] == "new 29 1 1 5 -1.48 -0.50 *".split()


def test_a_teacher_gives_no_rate_for_a_kind_that_it_cannot_find(answers, checker):
    del checker.teacher.kinds, checker.teacher.score_sentences
    old, _ = coherence(f"score {SYSTEMS} --summary --json").json()["systems"]
    assert list(old["scores"]) == ["coherence", "mean_length", "repeat", "garbled"]


def test_texts_with_no_source_are_paired_by_an_id(answers):
    command = "score in.csv --text-field answer --system-field model --summary --json"
    alone = coherence(command)
    assert alone.json()["systems"][1]["differences"] == {} and "--pair-field" in alone.err
    paired = coherence(f"{command} --pair-field prompt").json()
    assert paired["systems"][1]["differences"]["coherence"]["delta"] == -0.5


def test_the_page_has_the_same_numbers_and_calls_the_faulty_system_worse(answers, checker):
    reported = coherence(f"report {SYSTEMS} --output page.html --pick losses --examples 3 --json").json()
    assert reported == {"output": "page.html", **coherence(f"score {SYSTEMS} --summary --json").json()}
    page = lxml.html.parse("page.html")
    assert page.xpath("//td[contains(@class, 'change')]/span[@title]/text()") == ["-0.50 worse"]
    assert page.xpath("//code/text()")[0].startswith(checker.teacher.signature)
    assert page.xpath("//svg/rect/@class") == ["off_topic", "contradiction"]
    assert page.xpath("//article//span[contains(@class, 'found')]/text()") == ["It never burned."] * 3


def shown(tmp_path, text):
    write_rows(tmp_path / "in.jsonl", [{"text": text}])
    assert coherence("report in.jsonl --output page.html").code == 0
    return lxml.html.parse("page.html").xpath("//*[@class='markdown']")[0]


def test_the_page_keeps_a_texts_layout_and_links_a_contradiction(checker, tmp_path):
    text = "# Fire\n\nIt **burned. All** fled.\n\n1. It `never` burned.\n2. Go\n\n"
    text += "```\nx < 1\n```\n\n| a | Whales |\n|-|-|"
    answer = shown(tmp_path, text)
    assert [child.tag for child in answer] == ["h1", "p", "ol", "pre", "table"]
    assert (
        answer.xpath("pre/text()") == ["x < 1\n"]
        and answer.xpath("p/strong")[0].text_content() == "burned. All"
    )
    assert answer.xpath("ol/li")[0].text_content() == "It never burned. contradicts sentence 1"
    (link,) = answer.xpath(".//a/@href")
    assert answer.get_element_by_id(link[1:]).text == "Fire"
    assert answer.xpath(".//th[2]")[0].text_content() == "Whales off the topic"


@pytest.mark.parametrize(
    "text",
    [
        '<script>alert(1)</script> It never [was](javascript:x) ![a](b.png) <img src="x"> &amp; {{ 1 }}.',
        "| a |\n|-|\n| b | It never was. |",
        "\n".join("  " * depth + "- It never was." for depth in range(30)),
        "Go \ufdd1 on.\n```py\nIt never <b> was.",
    ],
)
def test_no_text_is_lost_from_the_page_or_becomes_markup(checker, tmp_path, text):
    answer = shown(tmp_path, text)
    assert not answer.xpath(".//script | .//img | .//b | .//a[not(starts-with(@href, '#'))]")
    assert len(answer.xpath(".//a")) == text.count("never") == answer.text_content().count("never")
    assert "<script>" not in text or text in answer.text_content()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("in.csv --hyp in.csv", "not both"),
        ("--hyp in.csv --system-field model", "--system-field needs a FILE"),
        (f"{SYSTEMS} --preset documents", "--preset needs --hyp"),
        (f"{SYSTEMS} --id 99", "the ids of in.csv end at 31"),
        ("in.csv --text-field answer --pick gains", "needs --system-field"),
        ("in.csv --text-field answer --pair-field prompt", "needs --system-field"),
    ],
)
def test_the_pages_mistakes_are_named(answers, flags, message):
    result = coherence(f"report {flags} --output page.html")
    assert result.code == 2 and message in result.err


def test_a_page_of_fairseqs_outputs_names_its_teacher_and_the_findings(checker, tmp_path):
    (tmp_path / "a").write_text(f"{SOUND}\n{FAULTY}\n")
    (tmp_path / "b").write_text(f"{SPANISH}\n{FAULTY}\n")
    reported = coherence("report --hyp a b --teacher t --output page.html --json").json()
    assert [system["scores"]["teacher_reward"] for system in reported["systems"]] == [-2, -2]
    assert reported["signature"].startswith("teacher:next_step.pt|weights:")
    reasons = lxml.html.parse("page.html").xpath("//span[@class='reason contradiction']/text()")
    assert reasons == ["contradicts sentence 1"] * 2


@pytest.mark.parametrize("command", ["score", "sort", "rerank", "audit", "report --output page.html"])
def test_a_gpu_is_the_default_of_every_command(checker, tmp_path, monkeypatch, command):
    placed = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(checker.teacher, "to", lambda device: placed.append(str(device)) or checker.teacher)
    write_rows(tmp_path / "in.jsonl", [{"q": "a", "text": text} for text in (SOUND, FAULTY)])
    for flag in ("", "--device cpu"):
        coherence(f"{command} in.jsonl --source-field q {flag}")
    assert placed == ["cuda:0", "cpu"]
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert choose_device() == torch.device("cuda:1")


def test_the_command_and_python_read_a_prompts_open_reasoning_alike(checker, tmp_path):
    write_rows(tmp_path / "in.jsonl", [{"q": "Tea?\n<think>\n", "text": SOUND}])
    assert json.loads(coherence("score in.jsonl --source-field q --json").out)[0]["reward"] == -8
