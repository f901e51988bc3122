import json

import lxml.html
import pytest

from fairseq_coherence.report.flags import logged_flags
from fairseq_coherence.report.names import file_names
from tests.commands import coherence

START = "2024-01-01 10:00:00 | INFO | fairseq_cli.train | settings: "


def log(settings, rewards):
    config = START + json.dumps({"save_dir": f"run{rewards}", **settings})
    steps = [
        {"epoch": 1, "num_updates": update, "loss": 1, "sample_reward": reward, "greedy_reward": reward + 1}
        for update, reward in enumerate(rewards, start=1)
    ]
    return [config, *map(json.dumps, steps)]


def test_flags_are_read_as_they_were_typed():
    line = START + json.dumps({"arch": "lstm", "lr": [0.001], "data": "it's, {x}: y=2", "fp16": True})
    assert logged_flags(line) == {
        "--arch": "lstm",
        "--lr": "0.001",
        "--data": "it's, {x}: y=2",
        "--fp16": "on",
    }
    assert logged_flags(line[:-9] + "}") == {}


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["/home/ann/a.out", "/home/ann/secret/b.out"], ["a.out", "b.out"]),
        (["/home/ann/mle/x/best.pt", "/home/ann/scst/x/best.pt"], ["mle/best.pt", "scst/best.pt"]),
        (["/home/ann/a.out"] * 2, ["a.out"] * 2),
    ],
)
def test_only_what_tells_files_apart_is_shown(paths, names):
    assert file_names(paths) == names


def test_runs_share_their_charts_and_show_where_their_flags_differ(write):
    write(a=log({"credit": "to_go", "teacher": "/home/ann/t.pt:/home/ann/u.pt"}, [0, 1]))
    write(b=log({"credit": "<b>"}, [2, 3]), bare=log({}, [0])[1:])
    assert coherence("report --log a b bare --output page").code == 0
    page = lxml.html.parse("page")
    assert page.xpath("//figcaption/text()") == ["reward", "loss"]
    lines = {line.findtext("title"): line for line in page.xpath("//figure[1]//g[polyline]")}
    assert {label: line.get("class") for label, line in lines.items() if "bare" not in label} == {
        "a: sampled": "line series0 dash0",
        "a: greedy": "line series0 dash1",
        "b: sampled": "line series1 dash0",
        "b: greedy": "line series1 dash1",
    }
    # On one scale, a's last greedy reward is level with b's first sampled one.
    assert lines["a: greedy"].xpath("circle/@cy")[-1] == lines["b: sampled"].xpath("circle/@cy")[0]
    assert page.xpath("//figure[1]//*[@class='key']/text()") == ["a", "b", "bare", "sampled", "greedy"]
    assert page.xpath("//section/div/table/tbody/tr/*/text()") == [
        *("--credit", "to_go", "<b>"),
        *("--teacher", "t.pt:u.pt", "default"),
    ]
    assert "bare lacks the settings: line" in page.getroot().text_content()
