"""Turn text into the sentences and sources that the network reads."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, groupby, pairwise
from typing import Any

from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.teachers.word_ids import Sentence, Source
from fairseq_coherence.text.blocks import find_blocks, plain_lines
from fairseq_coherence.text.listed_source import INGREDIENT_END, TITLE_END
from fairseq_coherence.text.markup import as_read
from fairseq_coherence.text.splitting import split_text
from fairseq_coherence.text.subwords import Vocabulary

CACHED = 2**14

# Up to a mark that may end a sentence, or a line's end. A step's number belongs to what follows it.
_PIECE = re.compile(r"""(?:\d{1,2}\. +)?\S.*?(?:[.!?][)\]"']*(?:\s+|(?=[A-Z][a-z]))|\n\s*|\Z)""")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|s)$")


class Reader(ABC):
    """`sentence(text)` and `source(text)` remember what they have read. The empty source stands for none."""

    def __init__(self, symbols: Sequence[str], preparation: Preparation) -> None:
        self.preparation = preparation
        stems: dict[str, int] = {}
        self._stem_of = [stems.setdefault(_ENDING.sub("", symbol.lower()), len(stems)) for symbol in symbols]
        self.is_word = [symbol[:1] != "<" and any(map(str.isalpha, symbol)) for symbol in symbols]
        self.sentence = lru_cache(CACHED)(self._read_sentence)
        self.source = lru_cache(CACHED)(self._read_source)

    def split(self, text: str) -> list[str]:
        """A text's sentences, for scoring."""
        return self.split_as_typed(text)

    def split_as_typed(self, text: str) -> list[str]:
        if self.preparation.tokenizer == "prose":
            return self.preparation.sentences(text)
        if self.preparation.tokenizer != "recipe":
            return split_text(text, self.preparation.language)
        shown, spans = find_blocks(text)
        blocks = (shown[start:end].replace("\n", " ") for start, end in spans)
        return [sentence for block in blocks for sentence in self._split_recipe_block(block)]

    def _split_recipe_block(self, block: str) -> list[str]:
        # Only the recipe tokeniser knows that "350 deg. F." is no two sentences, but it rewrites the text.
        # So cut after every mark, and join the neighbours that it reads as one.
        split, pieces = self.preparation.sentences, _PIECE.findall(block)
        sentences = pieces[:1]
        for last, piece in pairwise(pieces):
            if len(split(last + piece)) > max(1, len(split(last))):
                sentences.append(piece)
            else:
                sentences[-1] += piece
        return [sentence.strip() for sentence in sentences if split(sentence)]

    @abstractmethod
    def _read_sentence(self, text: str) -> Sentence: ...

    @abstractmethod
    def _read_source(self, text: str) -> Source: ...

    def _sentence(self, ids: Sequence[int], text: str = "") -> Sentence:
        words = tuple(ids) or (0,)
        return Sentence(words, tuple(map(self._stem_of.__getitem__, words)), text)

    def _source(self, head: Sentence, items: Sequence[Sequence[int]]) -> Source:
        """Without `items`, each word of the head is one."""
        items = items or [[word] for word in dict.fromkeys(head.words) if word]
        words = ([word for word in item if self.is_word[word]] for item in items)
        return Source(head, tuple(map(self._sentence, filter(None, words))))


class CorpusReader(Reader):
    """Reads text as the teacher's corpus was prepared, with the words of both its sides."""

    def __init__(self, symbols: Sequence[str], preparation: Preparation) -> None:
        super().__init__(symbols, preparation)
        self.vocabulary = Vocabulary(symbols)
        self._full_stop, self._title_end, self._ingredient_end = (
            self.vocabulary.index.get(mark) for mark in (".", TITLE_END, INGREDIENT_END)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.vocabulary.symbols, self.preparation)  # its caches cannot be pickled

    def split(self, text: str) -> list[str]:
        if self.preparation.tokenizer != "none":
            return self.preparation.sentences(text)
        lines = plain_lines(text).split("\n")
        return [sentence for line in lines for sentence in self.preparation.sentences(line)]

    def sentence_of_ids(self, ids: list[int]) -> Sentence:
        # Only a text's last sentence can lack a full stop, which would give its place away.
        return self._sentence(ids[:-1] if ids[-1:] == [self._full_stop] else ids)

    def source_of_ids(self, ids: list[int]) -> Source:
        if self.preparation.kind != "recipes" or self._title_end not in ids:
            return self._source(self.sentence_of_ids(ids), [])
        bar = ids.index(self._title_end)
        runs = groupby(ids[bar + 1 :], lambda word: word == self._ingredient_end)
        return self._source(
            self.sentence_of_ids(ids[:bar]), [list(run) for is_mark, run in runs if not is_mark]
        )

    def _read_sentence(self, text: str) -> Sentence:
        return self.sentence_of_ids(self._ids([text], "target"))

    def _read_source(self, text: str) -> Source:
        return self.source_of_ids(self._ids(text, "source"))

    def _ids(self, text: str | list[str], role: str) -> list[int]:
        vocabulary, symbols = self.vocabulary, self.preparation.encode(text, role).split()
        if self.preparation.subwords:
            return [max(vocabulary.index.get(symbol, 0), vocabulary.unknown) for symbol in symbols]
        return list(chain.from_iterable(map(vocabulary.ids_of, symbols)))


class PretrainedReader(Reader):
    """Reads text as typed, with a Hugging Face tokeniser."""

    def __init__(self, tokenizer: Any, preparation: Preparation) -> None:
        symbols = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
        super().__init__([symbol or "" for symbol in symbols], preparation)
        self.tokenizer = tokenizer

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.tokenizer, self.preparation)  # its caches cannot be pickled

    def _read_sentence(self, text: str) -> Sentence:
        return self._read_words(as_read(text))

    def _read_source(self, text: str) -> Source:
        text = plain_lines(text)
        head, _, listed = text.partition(TITLE_END) if self.preparation.kind == "recipes" else (text, "", "")
        items = [self._read_words(item).words for item in listed.split(INGREDIENT_END) if item.strip()]
        return self._source(self._read_words(head), items)

    def _read_words(self, text: str) -> Sentence:
        text = " ".join(text.encode("utf-8", "replace").decode().split())  # JSON can hold lone surrogates
        return self._sentence(
            self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"], text
        )
