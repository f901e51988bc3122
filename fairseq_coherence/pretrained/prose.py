"""Between prose and a pretrained generator's token ids, and from those to the words that rewards read."""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.errors import UserError
from fairseq_coherence.pretrained.chat import ChatTemplate
from fairseq_coherence.pretrained.layout import TokenLayout
from fairseq_coherence.text.markup import visible
from fairseq_coherence.text.prose import split_at
from fairseq_coherence.text.subwords import UNKNOWN, PlainText

CLOSERS = "\"')]’”»」*_"
FINAL_MARKS = tuple(".!?…。！？।؟")
_TEXTS_AT_ONCE = 1024


def as_one_line(text: str) -> str:
    return " ".join(text.split())


def join_sentences(sentences: Sequence[str]) -> str:
    """One line of prose. A sentence with no final mark gets a full stop, as it does in the corpus."""
    lines = filter(None, map(as_one_line, sentences))
    return " ".join(
        line if line.rstrip(CLOSERS + " ").endswith(FINAL_MARKS) else f"{line}." for line in lines
    )


def decode_prose(tokenizer: Any, ids: Sequence[int], keep_special_tokens: bool = False) -> str:
    """Ids as text, with its spaces and line breaks as they were written."""
    size = len(tokenizer)
    known = [number for number in ids if number < size]  # an output layer may have spare rows
    return tokenizer.decode(
        known, skip_special_tokens=not keep_special_tokens, clean_up_tokenization_spaces=False
    )


class ProseCodec:
    """A tokeniser, with the conventions of its model. Targets close with `end`, and so do causal sources.

    A causal model continues its source directly, so the exported model takes the source as its prompt.

    Args:
        size: the rows of the model's output layer
    """

    def __init__(self, tokenizer: Any, layout: TokenLayout, is_causal: bool, size: int) -> None:
        layout.set_languages(tokenizer)
        self.tokenizer = tokenizer
        self.layout = layout
        self.is_causal = is_causal
        self.size = size
        self.end = layout.ends[0]
        self.chat = ChatTemplate(tokenizer) if layout.uses_chat_template else None
        added = tokenizer.added_tokens_decoder.values()
        self._special_tokens = {
            *tokenizer.all_special_tokens,
            *(each.content for each in added if each.special),
        }

    def encode_sources(self, sources: Sequence[str]) -> list[list[int]]:
        """The tokeniser's ids for each source, or for the prompt that asks it of a chat model."""
        if self.chat:
            rows = [self._encode_prompt(self.chat, source.strip()) for source in sources]
        else:
            rows = self._tokenise(list(map(as_one_line, sources)), add_special_tokens=True)
        if self.is_causal:  # which needs one token to continue from
            start = self.end if self.tokenizer.bos_token_id is None else self.tokenizer.bos_token_id
            return [[*(row or [start]), self.end] for row in rows]
        if self.layout.moves_ends:
            return [[*row, self.end] for row in rows]
        return [row or [self.end] for row in rows]

    def encode_targets(self, texts: Sequence[str], after_source: bool) -> list[list[int]]:
        """The ids that the model writes for each text."""
        if not self.is_causal:
            rows = self._encode_labels(texts)
        elif self.chat:
            rows = [self._encode_answer(self.chat, text) for text in texts]
        else:
            space = " " if after_source and self._keeps_leading_space() else ""
            rows = self._tokenise([space + text if text else "" for text in texts])
        return [[*row, self.end] for row in rows]

    def encode_phrase(self, phrase: str) -> list[int]:
        """Words as they stand inside a text, with no end."""
        space = " " if self._keeps_leading_space() else ""
        return self._tokenise([space + phrase], as_targets=self._has_target_side)[0]

    def decode(self, ids: Sequence[int]) -> str:
        """One line, with no special tokens."""
        return as_one_line(self.decode_lines(ids))

    def decode_lines(self, ids: Sequence[int], keep_special_tokens: bool = False) -> str:
        """With its line breaks."""
        known = [number for number in ids if number < self.size]
        return decode_prose(self.tokenizer, known, keep_special_tokens)

    def decode_source(self, ids: Sequence[int]) -> str:
        """One line, without what a chat template put around it."""
        if self.chat:
            prompt = ids[:-1] if self.is_causal and list(ids[-1:]) == [self.end] else ids
            question = self.chat.question_in(self.decode_lines(prompt, keep_special_tokens=True))
            if question is not None:
                return as_one_line(question)
        return self.decode(ids)

    def sentence_end_ids(self, delimiters: Sequence[str]) -> set[int]:
        """The tokens that end in one of `delimiters`, with or without closing quotes after it."""
        marks = tuple(delimiters)
        return {
            number
            for token, number in self.tokenizer.get_vocab().items()
            if any(mark in token for mark in marks) and self.decode([number]).rstrip(CLOSERS).endswith(marks)
        }

    @property
    def _has_target_side(self) -> bool:
        return not (self.is_causal or self.layout.moves_ends)

    def _encode_labels(self, texts: Sequence[str]) -> list[list[int]]:
        """Up to the end token. What follows it, as mBART's language does, is the decoder's start."""
        rows = self._tokenise(texts, add_special_tokens=True, as_targets=self._has_target_side)
        rows = [row[: row.index(self.end)] if self.end in row else row for row in rows]
        first = self.layout.first_token
        return [row if first is None or row[:1] == [first] else [first, *row] for row in rows]

    def _encode_prompt(self, chat: ChatTemplate, source: str) -> list[int]:
        if not self._holds_special_token(source):
            return self._tokenise([chat.prompt(source)], is_template=True)[0]
        before, after = self._tokenise([chat.before_question, chat.after_question], is_template=True)
        return before + self._tokenise([source])[0] + after

    def _encode_answer(self, chat: ChatTemplate, text: str) -> list[int]:
        """As it is spelled after the prompt, since a tokeniser may put a space before a text of its own."""
        if text and not self._holds_special_token(text):
            exchange = chat.after_question + chat.before_answer + text
            prompt, whole = self._tokenise([chat.after_question, exchange], is_template=True)
            if whole[: len(prompt)] == prompt:
                return whole[len(prompt) :]
        return self._tokenise([text])[0]

    def _holds_special_token(self, text: str) -> bool:
        return any(token in text for token in self._special_tokens)

    def _tokenise(
        self,
        texts: Sequence[str],
        add_special_tokens: bool = False,
        as_targets: bool = False,
        is_template: bool = False,
    ) -> list[list[int]]:
        """A special token that a text spells out stays text, unless a template wrote it."""
        rows = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            # A lone surrogate, which JSON can hold, cannot be passed to the tokeniser.
            chunk = [
                text.encode("utf-8", "replace").decode() for text in texts[start : start + _TEXTS_AT_ONCE]
            ]
            rows += self.tokenizer(
                **{"text_target" if as_targets else "text": chunk},
                add_special_tokens=add_special_tokens,
                split_special_tokens=not is_template,
                verbose=False,
            )["input_ids"]
        highest = max((max(row) for row in rows if row), default=0)
        if highest >= self.size:
            token = self.tokenizer.convert_ids_to_tokens(highest)
            raise UserError(f"a text holds {token!r}, a token that the tokeniser has and the model lacks")
        if self.layout.moves_ends:
            return [[number for number in row if number != self.end] for row in rows]
        return rows

    def _keeps_leading_space(self) -> bool:
        """GPT-2 spells a word after a space differently. Sentencepiece puts that space in by itself."""
        bare, spaced = self._tokenise(["a", " a"])
        return len(spaced) <= len(bare)


@dataclass
class ProseReader:
    """One side's ids as prose, and as the words that the corpus's own preparation makes of it."""

    codec: ProseCodec
    preparation: Preparation
    role: str

    def read(self, ids: Sequence[int], unknown: str = UNKNOWN) -> PlainText:
        preparation = self.preparation
        if self.role == "source":
            source = self.codec.decode_source(ids)
            return PlainText(preparation.words(source, self.role), [0] * len(ids), [source])
        text = self.codec.decode_lines(ids)
        typed = split_at(text, preparation.delimiters, preparation.lowercase, preparation.language)
        prose, sentences = [], []
        for number, sentence in enumerate(typed, start=1):
            if words := preparation.sentence_words(sentence, complete=number < len(typed)):
                prose.append(as_one_line(sentence))
                sentences.append(words)
        first_words = [0, *accumulate(map(len, sentences))]
        word_of_token = [first_words[sentence] for sentence in self._sentence_of_token(ids, text, prose)]
        return PlainText([word for words in sentences for word in words], word_of_token, prose)

    def _sentence_of_token(self, ids: Sequence[int], text: str, sentences: Sequence[str]) -> list[int]:
        """Found by counting characters, since one token may hold only a part of one."""

        def characters_in(count: int) -> int:
            return len(self.codec.decode_lines(ids[:count]))

        ends = [
            bisect.bisect_left(range(len(ids)), characters, key=characters_in)
            for characters in _end_positions(text, sentences[:-1])
        ]
        return [bisect.bisect_right(ends, position) for position in range(len(ids))]


def _end_positions(text: str, sentences: Sequence[str]) -> Iterator[int]:
    """Where each sentence ends in `text`, which may have other spaces, and code or reasoning between them."""
    shown = visible(text)
    positions = [position for position, character in enumerate(shown) if not character.isspace()]
    squeezed = "".join(shown.split())
    end = 0
    for sentence in sentences:
        characters = "".join(sentence.split())
        start = max(squeezed.find(characters, end), end)
        end = min(start + len(characters), len(positions))
        yield positions[end - 1] + 1
