"""Texts as the word ids that a small teacher reads, and that forgeries are spliced from."""

from collections.abc import Sequence
from typing import NamedTuple

UNKNOWN = 3  # the id and the stem of an unknown word, as in every fairseq dictionary


class Sentence(NamedTuple):
    """At least one word. Two words match if they have the same stem, as "egg" and "eggs" do."""

    words: tuple[int, ...]
    stems: tuple[int, ...]
    text: str = ""  # for a pretrained encoder


class Source(NamedTuple):
    """`head` is read as the sentence before the text's first. `items` are what the text should mention.

    In a recipe they are the title and the ingredients. Any other source is its own head, and its words are
    the items.
    """

    head: Sentence
    items: tuple[Sentence, ...] = ()


class Example(NamedTuple):
    source: Source
    sentences: list[Sentence]
    generated: Sequence[Sentence] = ()  # a generator's text for this source, as a negative
