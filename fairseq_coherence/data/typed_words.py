"""Ids for what users type and no dictionary holds: new words, and whole templates.

fairseq hands a generator nothing but ids, and prints nothing but ids. These ids lie far past any dictionary,
so a network reads them as unknown, and the dictionaries stay as they were trained.
"""

from collections.abc import Hashable
from typing import NamedTuple

from fairseq.data import Dictionary

from fairseq_coherence.tree.structure import UNKNOWN

FIRST_TYPED_ID = 1 << 24


class Respelling(NamedTuple):
    """A template's fixed tokens `start` to `stop` - 1, which are printed as the one token `word`."""

    start: int
    stop: int
    word: int


class TypedTemplate(NamedTuple):
    items: tuple[int, ...]  # target ids and GAP
    respellings: tuple[Respelling, ...] = ()


class TypedWords:
    def __init__(self) -> None:
        self._ids: dict[Hashable, int] = {}
        self._entries: list[tuple[str, TypedTemplate | None]] = []

    def ids(self, text: str, dictionary: Dictionary) -> list[int]:
        """An id for each symbol of `text`. A typed `</s>` is a new word like any other."""
        known = ((word, dictionary.indices.get(word, -1)) for word in text.split())
        return [index if index >= UNKNOWN else self._id(word, None) for word, index in known]

    def template_id(self, template: TypedTemplate, shown: str) -> int:
        """One id for a whole template, which prints as `shown`."""
        return self._id(shown, template)

    def template(self, index: int) -> TypedTemplate | None:
        """The template that `index` stands for, if it stands for one."""
        return self._entries[index - FIRST_TYPED_ID][1] if index >= FIRST_TYPED_ID else None

    def spelling(self, index: int) -> str:
        return self._entries[index - FIRST_TYPED_ID][0]

    def _id(self, text: str, template: TypedTemplate | None) -> int:
        entry = text, template
        if entry not in self._ids:
            self._ids[entry] = FIRST_TYPED_ID + len(self._entries)
            self._entries.append(entry)
        return self._ids[entry]


class PrintingDictionary(Dictionary):
    """A copy of a dictionary for fairseq's commands, which also prints typed ids."""

    def __init__(self, trained: Dictionary, typed: TypedWords) -> None:
        self.__dict__.update(trained.__dict__)
        # With --post-process, fairseq adds every word that it prints.
        self.symbols, self.count = list(trained.symbols), list(trained.count)
        self.indices, self.typed = dict(trained.indices), typed

    def __getitem__(self, index: int) -> str:
        index = int(index)
        return self.typed.spelling(index) if index >= FIRST_TYPED_ID else super().__getitem__(index)
