"""Lay the curves of several runs over each other, with one chart for each thing that is measured."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Mapping

from fairseq_coherence.report.drawing import Chart, Stroke, draw_chart
from fairseq_coherence.report.logs import Curves, Points

# Self-critical training logs `sample_reward` and `greedy_reward`, which are read against each other.
_TEXT_KIND = re.compile(r"(sample|greedy|reference)_(.+)")
_KIND_NAMES = {"sample": "sampled", "greedy": "greedy", "reference": "reference"}
_FIRST_CHARTS = ("reward", "loss")


def overlay(runs: Mapping[str, Curves]) -> list[Chart]:
    """The charts of `runs`, by name. A run has the same colour in all of them."""
    measures: defaultdict[str, dict[tuple[str, str], Points]] = defaultdict(dict)
    for run, curves in runs.items():
        for name, subsets in curves.items():
            of_kind = _TEXT_KIND.fullmatch(name)
            for subset, points in subsets.items():
                if of_kind:
                    kind = _KIND_NAMES[of_kind[1]]
                    measures[of_kind[2]][run, kind if subset == "train" else f"{subset} {kind}"] = points
                else:
                    measures[name][run, subset] = points
    titles = dict.fromkeys([*(title for title in _FIRST_CHARTS if title in measures), *measures])
    return [_chart(title, measures[title], list(runs)) for title in titles]


def _chart(title: str, lines: Mapping[tuple[str, str], Points], runs: list[str]) -> Chart:
    """`lines` are by run and by variant, such as "train" or "greedy"."""
    variants = sorted(dict.fromkeys(variant for _, variant in lines), key=lambda name: name != "train")
    if len(runs) == 1:
        return draw_chart(title, {variant: lines[runs[0], variant] for variant in variants})
    chart = draw_chart(title, {f"{run}: {variant}": points for (run, variant), points in lines.items()})
    strokes = {
        f"{run}: {variant}": Stroke(runs.index(run), variants.index(variant)) for run, variant in lines
    }
    colours = [(run, Stroke(runs.index(run))) for run in dict.fromkeys(run for run, _ in lines)]
    dashes = [(variant, Stroke(None, dash)) for dash, variant in enumerate(variants)]
    return dataclasses.replace(chart, strokes=strokes, legend=colours + dashes)
