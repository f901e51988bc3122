"""Stream recipes out of a user's files."""

import json
import os
from collections.abc import Iterable, Iterator

from tqdm import tqdm

from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.recipes.options import ReadOptions
from fairseq_coherence.recipes.recipe import Recipe

__all__ = ["FORMATS", "ReadOptions", "read_recipes"]
FORMATS = ("json",)


def read_recipes(
    paths: Iterable[str | os.PathLike[str]], options: ReadOptions, skipped: SkipLog
) -> Iterator[Recipe]:
    for path in paths:
        lines = tqdm(read_lines(path), desc=os.path.basename(path), unit=" recipes", disable=None)
        for number, line in enumerate(lines, start=1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
                recipe = Recipe(record["title"], tuple(record.get("ingredients", ())), record["instructions"])
            except (ValueError, KeyError, TypeError):
                skipped.add("broken JSON", f"{path}, line {number}")
            else:
                yield recipe
