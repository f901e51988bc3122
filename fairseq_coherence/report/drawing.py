"""Lay out the report's charts and trees. The templates turn these numbers into SVG."""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from fairseq_coherence.report.logs import Points
from fairseq_coherence.scoring.tally import ComparedSystem
from fairseq_coherence.teachers.scores import KINDS
from fairseq_coherence.tree.structure import Tree

# In pixels.
PLOT_LEFT, PLOT_RIGHT, PLOT_TOP, PLOT_BOTTOM = 48, 388, 10, 190
CHARACTER_WIDTH, LEVEL_HEIGHT, MARGIN = 8, 40, 22
MAX_POINTS = 240


@dataclass(frozen=True)
class Stroke:
    """How a line is drawn. The template has the colours and the dashes that these numbers stand for."""

    colour: int | None  # None is the colour of text
    dash: int = 0


@dataclass(frozen=True)
class Chart:
    title: str
    lines: dict[str, Points]  # by label, in pixels
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    strokes: Mapping[str, Stroke] = field(default_factory=dict)  # by label
    legend: Sequence[tuple[str, Stroke]] = ()


@dataclass(frozen=True)
class Node:
    word: str
    step: int  # 1 for the first word that was written, and 0 for a word of the template
    x: float
    y: float
    width: float


@dataclass(frozen=True)
class TreeDrawing:
    nodes: list[Node]  # in the order in which they came
    edges: list[tuple[Node, Node]]
    width: float
    height: float


class SystemBars:
    """The scales of the chart of systems: for differences with their intervals, and for findings."""

    WIDTH = 220
    NAMES = {kind: kind.replace("_", " ") for kind in KINDS}

    def __init__(self, systems: Sequence[ComparedSystem]) -> None:
        self.kinds = [kind for kind in KINDS if kind in systems[0].scores]
        changes = [change for system in systems for change in system.differences.values()]
        ends = [0.0, *(end for change in changes for end in (change.low, change.high))]
        self._differences = (min(ends) - 1e-9, max(ends))
        self._most_findings = max(map(self.total, systems)) or 1

    def difference_x(self, value: float) -> float:
        return round(float(np.interp(value, self._differences, (6, self.WIDTH - 6))), 1)

    def total(self, system: ComparedSystem) -> float:
        return sum(system.scores[kind] or 0 for kind in self.kinds)

    def stack(self, system: ComparedSystem) -> list[tuple[str, float, float]]:
        """Each kind that the system has, with its bar's left edge and width."""
        widths = [self.WIDTH * (system.scores[kind] or 0) / self._most_findings for kind in self.kinds]
        bars = zip(self.kinds, accumulate(widths, initial=0.0), widths, strict=False)
        return [(kind, round(left, 1), round(width, 1)) for kind, left, width in bars if width]


def draw_chart(title: str, subsets: Mapping[str, Points]) -> Chart:
    """One line for each of `subsets`, each in a colour of its own."""
    strokes = {label: Stroke(colour) for colour, label in enumerate(subsets)}
    thinned = {subset: _thin(points) for subset, points in subsets.items()}
    updates, values = np.concatenate(list(thinned.values())).T
    x_ticks, y_ticks = _ticks(0, max(updates.max(), 3)), _ticks(values.min(), values.max())

    def x(update: float) -> float:
        return round(float(np.interp(update, (0, x_ticks[-1]), (PLOT_LEFT, PLOT_RIGHT))), 1)

    def y(value: float) -> float:
        return round(float(np.interp(value, (y_ticks[0], y_ticks[-1]), (PLOT_BOTTOM, PLOT_TOP))), 1)

    return Chart(
        title,
        {subset: [(x(update), y(value)) for update, value in points] for subset, points in thinned.items()},
        [(x(tick), f"{tick:,.0f}") for tick in x_ticks],
        [(y(tick), f"{tick:g}") for tick in y_ticks],
        strokes,
        list(strokes.items()),
    )


def draw_tree(tree: Tree, words: Sequence[str]) -> TreeDrawing:
    """Lay out a tree: each word above its place in the sentence, at the height of its level."""
    widths = [CHARACTER_WIDTH * _columns(word) + 14 for word in words]
    ends = np.cumsum([width + 6 for width in widths], dtype=float).tolist()
    nodes: dict[int, Node] = {}
    for depth, level in enumerate(tree.levels):
        for position in level:
            x = ends[position] - widths[position] / 2
            step = 0 if position in tree.fixed else len(nodes) + 1 - len(tree.fixed)
            nodes[position] = Node(words[position], step, x, MARGIN + depth * LEVEL_HEIGHT, widths[position])
    edges = [(nodes[parent], nodes[child]) for parent, child in tree.pairs]
    return TreeDrawing(
        list(nodes.values()), edges, max(ends, default=0) + MARGIN, len(tree.levels) * LEVEL_HEIGHT + 4
    )


def _columns(word: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in word)


def _thin(points: Points) -> np.ndarray:
    """Average neighbouring points, where there are more than a chart can show: (points, 2)."""
    parts = np.array_split(np.array(points), min(len(points), MAX_POINTS))
    return np.array([part.mean(axis=0) for part in parts])


def _ticks(low: float, high: float) -> list[float]:
    """A few round numbers, from at most `low` to at least `high`."""
    if math.isclose(low, high, abs_tol=1e-12):
        margin = abs(low) / 10 if abs(low) > 1e-12 else 1
        low, high = low - margin, high + margin
    magnitude = 10.0 ** math.floor(math.log10((high - low) / 4))
    step = next(size * magnitude for size in (1, 2, 5, 10) if size * magnitude >= (high - low) / 4.001)
    return [count * step for count in range(math.floor(low / step), math.ceil(high / step) + 1)]
