import logging

import pytest
from fairseq.logging import progress_bar
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_coherence.report import drawing
from fairseq_coherence.report.logs import read_run


@pytest.mark.parametrize("log_format", ["json", "simple"])
def test_curves_come_from_what_fairseq_logs(write, caplog, log_format):
    caplog.set_level(logging.INFO)
    bar = progress_bar.progress_bar(range(3), log_format, log_interval=1, epoch=1)
    for update in bar:
        stats = {"loss": 5.0 - update, "reward_bleu4": update / 4, "wps": 9, "num_updates": update + 1}
        bar.log(stats, tag="train_inner", step=update + 1)
    bar.print({"loss": 4.0, "num_updates": 3}, tag="train")
    valid = progress_bar.progress_bar([], log_format, epoch=1, prefix="valid on 'dev_set' subset")
    valid.print({"loss": 3.5, "best_loss": 3.5, "num_updates": 3}, tag="dev_set")
    write(log=[f"2024-01-01 10:00:00 | INFO | {record.name} | {record.message}" for record in caplog.records])
    assert read_run("log").curves == {
        "loss": {"train": [(1, 5), (2, 4), (3, 3)], "dev_set": [(3, 3.5)]},
        "reward_bleu4": {"train": [(1, 0), (2, 0.25), (3, 0.5)]},
    }


def test_a_resumed_run_replaces_the_updates_that_it_repeats(write, caplog):
    logged = [(1, 9), (2, 8), (3, 7), (2, 6), (3, "nan"), (4, 5)]
    lines = [f"epoch 001 | loss {loss} | num_updates {update}" for update, loss in logged]
    write(log=[*lines, '{"epoch": 1, "lo'])
    assert read_run("log").curves == {"loss": {"train": [(1, 9), (2, 6), (4, 5)]}}
    assert "1 logged values are NaN" in caplog.text


@settings(max_examples=30)
@given(st.lists(st.floats(-1e99, 1e99), min_size=1, max_size=5), st.sampled_from([1, 100]))
def test_any_curve_stays_inside_its_chart(values, repeats):
    chart = drawing.draw_chart("loss", {"train": list(enumerate(values * repeats))})
    assert 2 <= len(chart.y_ticks) <= 7 and len(chart.lines["train"]) <= drawing.MAX_POINTS
    for x, y in chart.lines["train"]:
        assert drawing.PLOT_LEFT <= x <= drawing.PLOT_RIGHT and drawing.PLOT_TOP <= y <= drawing.PLOT_BOTTOM


def test_a_point_lies_on_the_ticks_of_its_values():
    chart = drawing.draw_chart("loss", {"train": [(0, 8), (200, 4), (400, 0)]})
    x_of, y_of = ({label: place for place, label in ticks} for ticks in (chart.x_ticks, chart.y_ticks))
    assert chart.lines["train"][1] == (x_of["200"], y_of["4"]) and y_of["8"] < y_of["0"]
