import json

import lxml.html

from fairseq_coherence.report.flags import logged_flags
from tests.commands import coherence

START = (
    "2024-01-01 10:00:00 | INFO | fairseq_cli.train | {'_name': None, 'common': {'_name': None, 'seed': 1}, "
)


def log(criterion, rewards):
    config = f"{START}'checkpoint': {{'save_dir': 'run{rewards}'}}, 'criterion': {{{criterion}}}}}"
    steps = [
        {"epoch": 1, "num_updates": update, "loss": 1, "sample_reward": reward, "greedy_reward": reward + 1}
        for update, reward in enumerate(rewards, start=1)
    ]
    return [config, *map(json.dumps, steps)]


def test_flags_are_read_as_they_were_typed():
    line = START + (
        "'optimization': {'_name': None, 'lr': [0.001], 'max_update': 0}, "
        "'model': Namespace(no_cross=False, betas=(0.9, 0.98), args='{\"beam\": 1}', _name='lstm'), "
        "'task': {'_name': 'toy', 'data': \"it's, {x}: y=2\", 'batching': auto, "
        "'decoder': {'embed_dim': 8}}, "
        "'criterion': {'_name': 'scst_teacher', 'teacher': ['a].pt', 'b.pt']}, 'bpe': None}"
    )
    assert logged_flags(line) == {
        **{"--seed": "1", "--lr": "0.001", "--max-update": "0"},
        **{"--no-cross": "False", "--betas": "(0.9, 0.98)", "--args": '{"beam": 1}', "--arch": "lstm"},
        **{"--task": "toy", "--data": "it's, {x}: y=2", "--batching": "auto", "--decoder-embed-dim": "8"},
        **{"--criterion": "scst_teacher", "--teacher": "['a].pt', 'b.pt']", "--bpe": "None"},
    }


def test_runs_share_their_charts_and_show_where_their_flags_differ(write):
    write(a=log("'credit': to_go, 'samples': 4", [0, 1]), b=log("'credit': '<b>', 'kl_weight': 1", [2, 3]))
    write(bare=log("", [0])[1:])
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
    assert page.xpath("//section/div/table/tbody/tr/*/text()") == ["--credit", "to_go", "<b>"]
    assert page.xpath("//details//tbody/tr/*/text()") == ["--kl-weight", "–", "1", "--samples", "4", "–"]
    assert "bare lacks the configuration" in page.getroot().text_content()
