"""Ask a teacher for the rewards by which the report shades the sentences of fairseq's outputs."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fairseq_coherence.corpora.documents import Document
from fairseq_coherence.corpora.typed_records import typed_records
from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.systems import System
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.recipes.recipe import Recipe
from fairseq_coherence.scoring.job import Job
from fairseq_coherence.scoring.texts import tabbed_sentences
from fairseq_coherence.teachers.scores import TextScore

if TYPE_CHECKING:
    from fairseq_coherence.scoring.judge import Judge


class Shader:
    """Gives a teacher what it reads beside a text: the source if it is a next-step one, or else the gold."""

    def __init__(
        self,
        judge: "Judge",
        systems: Sequence[System],
        references: Sequence[str] | None,
        recipes: Sequence[Recipe] | None,
    ) -> None:
        if judge.needs_references and references is None:
            raise UserError(
                f"--teacher is of {judge.teacher.order} order, and needs a reference for each text: "
                "give --ref, or a teacher trained with --order next_step"
            )
        sources = next((system.sources for system in systems if any(system.sources)), None)
        self._judge = judge
        self._references = references
        self._sources = _typed_sources(recipes) if recipes else sources

    def score(self, name: str, texts: Sequence[str], ids: Sequence[int]) -> list[TextScore]:
        """The scores of those of `texts` that have the given ids. `name` is for the warnings."""
        documents = (
            Document(
                tabbed_sentences(texts[id]),
                self._sources[id] if self._sources else None,
                f"{name}, sample {id}",
                reference=self._references[id] if self._references else None,
            )
            for id in ids
        )
        scores, skipped = [], SkipLog()
        for document, score in self._judge.score(documents, Job()):
            scores.append(score)
            if score.not_judged:
                skipped.add(f"not judged, {score.not_judged}", document.place)
        skipped.report()
        return scores


def _typed_sources(recipes: Sequence[Recipe]) -> list[str]:
    records = (json.dumps(recipe.to_json()) for recipe in recipes)
    return [source for source, _ in typed_records(records, "--recipes")]
