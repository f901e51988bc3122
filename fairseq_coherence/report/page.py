"""Fill the report's template."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import jinja2

from fairseq_coherence import __version__
from fairseq_coherence.evaluation.comparison import Evaluation
from fairseq_coherence.evaluation.orders import Orders
from fairseq_coherence.metrics.statistics import CONFIDENCE
from fairseq_coherence.report import drawing, loops
from fairseq_coherence.report.answers import ShownQuestion
from fairseq_coherence.report.examples import ShownExample, TreeExample
from fairseq_coherence.report.flags import FlagTable
from fairseq_coherence.report.picking import PICKS, direction
from fairseq_coherence.scoring.tally import Comparison

# Full shade needs a log-probability this far below 0, so that a page of good texts stays pale.
_FAULTY_STEP = 4.0
_MOST_COLUMNS = 9  # of scores in one table, which then fits a screen of 1,280 pixels


@dataclass
class Page:
    title: str
    evaluation: Evaluation | None = None
    comparison: Comparison | None = None  # of a table's systems, with its `questions`
    questions: Sequence[ShownQuestion] = ()
    examples: Sequence[ShownExample] = ()
    trees: list[tuple[str, list[TreeExample]]] = field(default_factory=list)
    charts: list[tuple[str, list[drawing.Chart]]] = field(default_factory=list)
    picked: str = PICKS["random"]  # how the examples were chosen
    ranked_by: str | None = None  # the name of the score that chose them
    flags: FlagTable | None = None
    orders: list[tuple[str, Orders]] = field(default_factory=list)

    def render(self) -> str:
        scores = [column.score for example in self.examples for column in example.columns if column.score]
        scores = [score for score in scores if not score.not_judged]
        rewards = [reward for score in scores for _, reward in score.sentences]
        # Only a next-step teacher scores the end of a text.
        ends = [score.end for score in scores if score.end is not None]
        strongest = max(map(abs, rewards + ends), default=0) or 1
        return _template().render(
            page=self,
            shaded=bool(scores),
            log_probabilities=bool(ends),
            strongest=max(strongest, _FAULTY_STEP) if ends else strongest,
            confidence=CONFIDENCE,
            plot=drawing,
            bars=drawing.SystemBars(self.comparison.systems) if self.comparison else None,
            fold=loops.fold,
            direction=direction,
            score_tables=_in_tables(self.evaluation.score_names) if self.evaluation else [],
            version=__version__,
        )


def _in_tables(names: list[str]) -> list[list[str]]:
    """The scores, shared evenly among as few tables as will hold them."""
    tables = math.ceil(len(names) / _MOST_COLUMNS)
    width = math.ceil(len(names) / tables) if tables else 1
    return [names[start : start + width] for start in range(0, len(names), width)]


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.jinja")
