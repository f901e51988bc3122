"""What the pipeline that prepares every corpus takes: examples, and what to do with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple


@dataclass
class CorpusExample:
    source: list[str] | None
    target: list[str]
    identity: str  # examples with the same identity are duplicates
    record: Mapping[str, object]  # the text as written, for SPLIT.jsonl

    @classmethod
    def of_sentence(cls, text: str) -> "CorpusExample":
        return cls(None, text.split(), text, {})

    @classmethod
    def of_pair(cls, pair: tuple[str, str]) -> "CorpusExample":
        return cls(pair[0].split(), pair[1].split(), "\t".join(pair), {})


class Side(NamedTuple):
    """The names of one side's files. `{split}` stands for a split's name."""

    name: str
    dictionary: str
    binarised: str
    text: str | None


class FileNames(NamedTuple):
    """The names of a corpus's files, which are those that fairseq-preprocess would choose."""

    unit: str  # what an example is called in messages
    source: Side | None
    target: Side
    records: str | None = None

    @classmethod
    def of_pair(cls, source: str, target: str) -> "FileNames":
        source_side, target_side = (
            Side(code, f"dict.{code}.txt", f"{{split}}.{source}-{target}.{code}", f"{{split}}.{code}")
            for code in (source, target)
        )
        return cls("pair", source_side, target_side)

    def vocabulary(self, counts: Mapping[str, int]) -> int | dict[str, int]:
        """From the pipeline's counts: the size of the only dictionary, or of each by its side's name."""
        if self.source is None or "source_vocabulary" not in counts:
            return counts["target_vocabulary"]
        return {self.source.name: counts["source_vocabulary"], self.target.name: counts["target_vocabulary"]}


SENTENCES = FileNames("sentence", None, Side("target", "dict.txt", "{split}", "{split}.txt"))
DOCUMENTS = FileNames(
    "text",
    Side("source", "dict.source.txt", "{split}.source-target.source", None),
    Side("target", "dict.target.txt", "{split}.source-target.target", "{split}.ref"),
    "{split}.jsonl",
)


@dataclass
class CorpusSettings:
    """Most attributes are the flags of the same names.

    Attributes:
        reserved_source, reserved_target: symbols that a dictionary holds however rare they are
        subwords: whether to learn a sentencepiece model of `vocab_size` pieces
    """

    max_words: int | None = None
    vocab_size: int | None = None
    seed: int = 1
    reserved_source: Sequence[str] = ()
    reserved_target: Sequence[str] = ()
    layout: FileNames = DOCUMENTS
    held_out: int = 1000
    keep_duplicates: bool = False
    allow_skips: bool = False
    subwords: bool = False
    joined_dictionary: bool = False
    prompts: bool = False

    @property
    def whole_texts(self) -> bool:
        """A text that comes twice is a copy. A sentence may simply be common, and benchmarks keep theirs."""
        return self.layout == DOCUMENTS
