"""Fill the report's template."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jinja2

from fairseq_coherence import __version__
from fairseq_coherence.evaluation.comparison import Evaluation
from fairseq_coherence.metrics.statistics import CONFIDENCE
from fairseq_coherence.report import drawing
from fairseq_coherence.report.examples import Example, TreeExample


@dataclass
class Page:
    title: str
    evaluation: Evaluation | None = None
    examples: Sequence[Example] = ()
    trees: list[tuple[str, list[TreeExample]]] = field(default_factory=list)
    charts: list[tuple[str, list[drawing.Chart]]] = field(default_factory=list)

    def render(self) -> str:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, ""),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        scores = [column.score for example in self.examples for column in example.columns if column.score]
        rewards = [abs(reward) for score in scores for _, reward in score.sentences]
        return environment.get_template("page.jinja").render(
            page=self,
            shaded=bool(scores),
            strongest=max(rewards, default=0) or 1,
            confidence=CONFIDENCE,
            plot=drawing,
            version=__version__,
        )
