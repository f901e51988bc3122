"""Between prose and a pretrained generator's token ids, and from those to the words that rewards read."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.text.prose import split_at
from fairseq_coherence.text.subwords import UNKNOWN, PlainText

_CLOSERS = "\"')]’”»」 \n"
_SENTENCE_ENDS = tuple(".!?…。！？।؟")
_TEXTS_AT_ONCE = 1024


def join_sentences(sentences: Sequence[str]) -> str:
    """One line of prose. A sentence with no final mark gets a full stop, as it does in the corpus."""
    lines = (" ".join(sentence.split()) for sentence in sentences)
    return " ".join(
        line if line.rstrip(_CLOSERS).endswith(_SENTENCE_ENDS) else f"{line}." for line in lines if line
    )


class ProseCodec:
    """A tokeniser, with the conventions of its kind of model. Every list of ids closes with `end`.

    A causal model continues its source directly, so the exported model takes the source as its prompt.
    """

    def __init__(self, tokenizer: Any, is_causal: bool) -> None:
        self.tokenizer, self.is_causal = tokenizer, is_causal
        self.end: int = tokenizer.eos_token_id
        self.size = len(tokenizer)

    def encode_sources(self, sources: Sequence[str]) -> list[list[int]]:
        rows = self._tokenise(sources, add_special_tokens=True)
        if self.is_causal:  # which needs one token to continue from
            start = self.end if self.tokenizer.bos_token_id is None else self.tokenizer.bos_token_id
            rows = [row or [start] for row in rows]
        return [[*row, self.end] for row in rows]

    def encode_targets(self, texts: Sequence[str], after_source: bool) -> list[list[int]]:
        space = " " if self.is_causal and after_source and self._keeps_leading_space() else ""
        rows = self._tokenise([space + text for text in texts], add_special_tokens=not self.is_causal)
        return [[*row, self.end] for row in rows]

    def encode_phrase(self, phrase: str) -> list[int]:
        """Words as they stand inside a text, with no end."""
        space = " " if self._keeps_leading_space() else ""
        return self._tokenise([space + phrase], add_special_tokens=False)[0]

    def decode(self, ids: Sequence[int]) -> str:
        """One line, with no special tokens."""
        known = [number for number in ids if number < self.size]  # an output layer may have spare rows
        text = self.tokenizer.decode(known, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return " ".join(text.split())

    def sentence_end_ids(self, delimiters: Sequence[str]) -> set[int]:
        """The tokens that end in one of `delimiters`, with or without closing quotes after it."""
        marks = tuple(delimiters)
        return {
            number
            for token, number in self.tokenizer.get_vocab().items()
            if any(mark in token for mark in marks) and self.decode([number]).rstrip(_CLOSERS).endswith(marks)
        }

    def _tokenise(self, texts: Sequence[str], add_special_tokens: bool) -> list[list[int]]:
        rows = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            # A lone surrogate, which JSON can hold, cannot be passed to the tokeniser.
            chunk = [
                text.encode("utf-8", "replace").decode() for text in texts[start : start + _TEXTS_AT_ONCE]
            ]
            rows += self.tokenizer(
                chunk, add_special_tokens=add_special_tokens, split_special_tokens=True, verbose=False
            )["input_ids"]
        return [[number for number in row if number != self.end] for row in rows]

    def _keeps_leading_space(self) -> bool:
        """GPT-2 spells a word after a space differently. Sentencepiece puts that space in by itself."""
        bare, spaced = self._tokenise(["a", " a"], add_special_tokens=False)
        return len(spaced) <= len(bare)


@dataclass
class ProseReader:
    """One side's ids as prose, and as the words that the corpus's own preparation makes of it."""

    codec: ProseCodec
    preparation: Preparation
    role: str

    def read(self, ids: Sequence[int], unknown: str = UNKNOWN) -> PlainText:
        text = self.codec.decode(ids)
        if self.role == "source":
            return PlainText(self.preparation.words(text, self.role), [0] * len(ids), [text])
        typed = split_at(text, self.preparation.delimiters, self.preparation.lowercase)
        prose, sentences = [], []
        for number, sentence in enumerate(typed, start=1):
            if words := self.preparation.sentence_words(sentence, complete=number < len(typed)):
                prose.append(sentence)
                sentences.append(words)
        first_words = [0, *accumulate(map(len, sentences))]
        word_of_token = [first_words[sentence] for sentence in self._sentence_of_token(ids, prose)]
        return PlainText([word for words in sentences for word in words], word_of_token, prose)

    def _sentence_of_token(self, ids: Sequence[int], sentences: Sequence[str]) -> list[int]:
        """Found by counting characters, since one token may hold only a part of one."""

        def characters_in(count: int) -> int:
            return _visible_length(self.codec.decode(ids[:count]))

        ends = [
            bisect.bisect_left(range(len(ids)), characters, key=characters_in)
            for characters in accumulate(map(_visible_length, sentences[:-1]))
        ]
        return [bisect.bisect_right(ends, position) for position in range(len(ids))]


def _visible_length(text: str) -> int:
    return len("".join(text.split()))
