"""Ask a teacher for the rewards by which the report shades sentences."""

import json
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fairseq_coherence.corpora.typed_records import typed_records
from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.systems import System
from fairseq_coherence.recipes.recipe import Recipe

if TYPE_CHECKING:
    from fairseq_coherence.teachers.scores import TextScore

logger = logging.getLogger(__name__)


class Shader:
    """Gives a teacher what it reads beside a text: the source if it is a next-step one, or else the gold."""

    def __init__(
        self,
        teacher: Any,
        systems: Sequence[System],
        references: Sequence[str] | None,
        recipes: Sequence[Recipe] | None,
    ) -> None:
        self._teacher = teacher
        self._contexts: Sequence[str | None] | None = references
        if teacher.order == "next_step":
            sources = next((system.sources for system in systems if any(system.sources)), None)
            self._contexts = _typed_sources(recipes) if recipes else sources
            if teacher.reads_source and self._contexts is None:
                logger.warning(
                    "the teacher was trained with sources, but has none here: give them with --src"
                )
        elif references is None:
            raise UserError(
                f"--teacher is of {teacher.order} order, and needs a reference for each text: "
                "give --ref, or a teacher trained with --order next_step"
            )

    def score(self, texts: Sequence[str], ids: Sequence[int]) -> "list[TextScore]":
        """The scores of those of `texts` that have the given ids."""
        contexts = None if self._contexts is None else [self._contexts[id] for id in ids]
        chosen: list[str | list[str]] = [texts[id] for id in ids]
        if self._teacher.order == "next_step":  # as in the output of `sort`, tabs separate sentences
            chosen = [texts[id].split("\t") if "\t" in texts[id] else texts[id] for id in ids]
        return self._teacher.score_sentences(chosen, contexts)


def _typed_sources(recipes: Sequence[Recipe]) -> list[str]:
    records = (json.dumps(recipe.to_json()) for recipe in recipes)
    return [source for source, _ in typed_records(records, "--recipes")]
