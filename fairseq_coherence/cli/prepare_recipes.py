"""`fairseq-coherence prepare recipes`"""

import argparse
from collections.abc import Iterator, Sequence

from fairseq_coherence.cli.corpus_output import add_corpus_arguments, prepare
from fairseq_coherence.cli.recipe_input import add_reader_arguments, reader_options
from fairseq_coherence.corpora.settings import CorpusExample
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.recipes.reading import read_recipes
from fairseq_coherence.text.listed_source import INGREDIENT_END, TITLE_END, flatten
from fairseq_coherence.text.recipe_cleaning import tokenize
from fairseq_coherence.text.sentences import DELIMITERS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_corpus_arguments(parser)
    add_reader_arguments(parser)


def run(args: argparse.Namespace) -> None:
    skipped = SkipLog(strict=args.strict)

    def read(paths: Sequence[str]) -> Iterator[CorpusExample]:
        for recipe in read_recipes(paths, reader_options(args), skipped):
            source, target = flatten(recipe.title, recipe.ingredients), tokenize(recipe.instructions)
            # Copies of a recipe often go round under new titles.
            identity = " ".join([*source[source.index(TITLE_END) :], TITLE_END, *target])
            yield CorpusExample(source, target, identity, recipe.to_json())

    prepare(
        args, read, skipped, (TITLE_END, INGREDIENT_END), kind="recipes", cleaned=True, delimiters=DELIMITERS
    )
