"""A generation task's sources and texts: in the corpus's own words, or in a pretrained model's tokens."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from fairseq.data import Dictionary
from torch import Tensor

from fairseq_coherence.data import corpus
from fairseq_coherence.data.preparing import binarised_prefix
from fairseq_coherence.data.pretrained_text import PretrainedText, TokenisedTexts
from fairseq_coherence.errors import UserError
from fairseq_coherence.guiding.sentence_ends import DelimiterEnds, ProseEnds, SentenceEnds
from fairseq_coherence.pretrained.prose import ProseReader, as_one_line
from fairseq_coherence.tasks.protocol import Role
from fairseq_coherence.text.subwords import WORD_START, Vocabulary, WordReader


class Sides(ABC):
    """Between the task's texts and its model's ids.

    Attributes:
        continues_source: whether the model reads a source and its text as one
        joint_limit: the most tokens in a source and its text together
    """

    continues_source = False
    pads_source_on_the_left = True
    joint_limit: int | None = None

    def __init__(self, task: Any) -> None:
        self.task = task

    @abstractmethod
    def dictionary(self, role: Role) -> Dictionary: ...

    @abstractmethod
    def reader(self, role: Role) -> WordReader: ...

    @abstractmethod
    def plain_text(self, ids: Sequence[int], role: Role) -> str:
        """For a teacher or a reader, without padding and the end symbol."""

    @abstractmethod
    def source_ids(self, line: str) -> Tensor: ...

    @abstractmethod
    def target_ids(self, text: str) -> Tensor: ...

    @abstractmethod
    def empty_source(self) -> list[int]: ...

    @abstractmethod
    def sentence_end_ids(self) -> set[int]:
        """The target's tokens after which a sentence may be over."""

    @abstractmethod
    def sentence_ends(self) -> SentenceEnds: ...

    @abstractmethod
    def load(self, split: str, combine: bool) -> tuple[Any, Any]:
        """The split's sources and texts. In a corpus of prompts alone, each text is just its end."""


class CorpusSides(Sides):
    def __init__(self, task: Any) -> None:
        super().__init__(task)
        self._vocabularies: dict[str, Vocabulary] = {}

    def dictionary(self, role: Role) -> Dictionary:
        return self.task.dictionaries.get(role, self.task.dictionaries["target"])

    def reader(self, role: Role) -> Vocabulary:
        if role not in self._vocabularies:
            self._vocabularies[role] = Vocabulary(self.task.dictionaries[role].symbols)
        return self._vocabularies[role]

    def plain_text(self, ids: Sequence[int], role: Role) -> str:
        vocabulary = self.reader(role)
        return vocabulary.read([number for number in ids if number >= vocabulary.unknown]).text

    def source_ids(self, line: str) -> Tensor:
        return corpus.encode(self.task.preparation.words(line, "source"), self.dictionary("source"))

    def target_ids(self, text: str) -> Tensor:
        return corpus.encode(self.task.preparation.encode(text, "target").split(), self.dictionary("target"))

    def empty_source(self) -> list[int]:
        return [self.dictionary("source").eos()]

    def sentence_end_ids(self) -> set[int]:
        indices = self.dictionary("target").indices
        start = WORD_START if self.reader("target").marks_starts else ""
        marks = [start + mark for mark in self.task.preparation.delimiters]
        return {indices[mark] for mark in marks if mark in indices}

    def sentence_ends(self) -> SentenceEnds:
        return DelimiterEnds(self.sentence_end_ids(), partial(self.plain_text, role="target"))

    def load(self, split: str, combine: bool) -> tuple[Any, Any]:
        task = self.task

        def side(role: Role) -> Any:
            return task.load_split(binarised_prefix(task.cfg.data, split, role), role, combine)

        if not task.has_references:
            sources = side("source")
            return sources, TokenisedTexts([[self.dictionary("target").eos()]] * len(sources))
        targets = side("target")
        if not task.has_source:
            return TokenisedTexts([self.empty_source()] * len(targets)), targets
        return side("source"), targets


class PretrainedSides(Sides):
    """The model's tokeniser stands in for both dictionaries, and reads the corpus's texts as typed."""

    def __init__(self, task: Any, text: PretrainedText) -> None:
        super().__init__(task)
        self.text = text
        self.codec = text.codec
        self.continues_source = text.is_causal and not text.codec.chat
        self.pads_source_on_the_left = text.is_causal
        self.joint_limit = text.joint_limit

    def dictionary(self, role: Role) -> Dictionary:
        return self.text.source_dictionary if role == "source" else self.text.dictionary

    def reader(self, role: Role) -> ProseReader:
        return ProseReader(self.codec, self.task.preparation, role)

    def plain_text(self, ids: Sequence[int], role: Role) -> str:
        return self.codec.decode_source(ids) if role == "source" else self.codec.decode(ids)

    def source_ids(self, line: str) -> Tensor:
        return torch.tensor(self.codec.encode_sources([self.task.typed_source(line)])[0])

    def target_ids(self, text: str) -> Tensor:
        return torch.tensor(self.codec.encode_targets([as_one_line(text)], self.task.has_source)[0])

    def empty_source(self) -> list[int]:
        return self.codec.encode_sources([""])[0]

    def sentence_end_ids(self) -> set[int]:
        return self.codec.sentence_end_ids(self.task.preparation.delimiters)

    def sentence_ends(self) -> SentenceEnds:
        preparation = self.task.preparation
        return ProseEnds(self.codec.decode_lines, preparation.language, preparation.delimiters)

    def load(self, split: str, combine: bool) -> tuple[Any, Any]:
        task, folder = self.task, self.task.cfg.data
        if ("source" in task.dictionary_paths()) != task.has_source:
            has, had = ("no", "one") if task.has_source else ("a", "none")
            raise UserError(f"{folder} has {has} source, but the checkpoint was trained with {had}")
        paths = [Path(folder, f"{name}.jsonl") for name in task.shard_names(split, combine)]
        return self.text.load_pairs(paths, task.typed_pair, task.has_source)
