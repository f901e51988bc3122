"""How a corpus's text was prepared, so that typed text gets the same treatment and output is undone."""

import base64
import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from fairseq_coherence.corpora import dialogues
from fairseq_coherence.corpora.manifest import MANIFEST, read_manifest
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.text import prose
from fairseq_coherence.text import recipe_cleaning as cleaning
from fairseq_coherence.text.blocks import plain_lines
from fairseq_coherence.text.listed_source import parse_typed
from fairseq_coherence.text.markup import plain_text
from fairseq_coherence.text.sentences import DELIMITERS, split_sentences

SUBWORD_MODEL = "sentencepiece.model"
TOKENIZERS = ("none", "recipe", "prose", "punctuation", "moses")
_WORD_START = "▁"
_MOSES_OUTPUT = re.compile(r"&(?:apos|quot);|(?<!\S)(?:@-@|&(?:amp|lt|gt|#124|#91|#93);)(?!\S)")


@dataclass(frozen=True)
class Preparation:
    """The default changes nothing, which is all that is known of a corpus of fairseq-preprocess.

    A `role` is "source" or "target".

    Attributes:
        kind: "recipes", "documents", "dialogues" or "parallel"
        tokenizer: one of TOKENIZERS
        delimiters: the tokens that end a sentence
        dash_splits: whether Moses wrote a hyphen as `@-@`
        subwords: the sentencepiece model in base64, if there is one
        language: of the sentence splitter
    """

    kind: str = ""
    tokenizer: str = "none"
    lowercase: bool = False
    delimiters: tuple[str, ...] = DELIMITERS
    source_lang: str = "en"
    target_lang: str = "en"
    dash_splits: bool = True
    subwords: str = field(default="", repr=False)
    language: str = "en"

    def to_json(self) -> dict[str, object]:
        return {**dataclasses.asdict(self), "delimiters": list(self.delimiters)}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Preparation":
        """Keys that name no attribute are passed over, so a whole manifest will do."""
        known = {each.name: values[each.name] for each in dataclasses.fields(cls) if each.name in values}
        preparation = cls(**{**known, "delimiters": tuple(known.get("delimiters", DELIMITERS))})
        if preparation.tokenizer not in TOKENIZERS:
            raise UserError(f"the tokenizer {preparation.tokenizer!r} is unknown: upgrade fairseq-coherence")
        return preparation

    @classmethod
    def of_corpus(cls, folder: str | os.PathLike[str]) -> "Preparation":
        manifest = read_manifest(folder)
        if "tokenizer" not in manifest and manifest.get("cleaned"):  # as release 0.1 recorded it
            manifest.update(tokenizer="recipe", lowercase=True)
        if "dash_splits" not in manifest and _is_released_iwslt14(folder, manifest):
            manifest["dash_splits"] = False
        if manifest.get("bpe") == "sentencepiece":
            model = Path(folder, SUBWORD_MODEL)
            if not model.is_file():
                raise UserError(f"{model} is missing, though {MANIFEST} lists it: prepare the corpus again")
            manifest["subwords"] = base64.b64encode(model.read_bytes()).decode()
        return cls.from_json(manifest)

    def encode(self, text: str | Sequence[str], role: str = "target") -> str:
        """Typed text as the corpus's symbols, with spaces between. Symbols come back unchanged."""
        if not self.subwords:
            return " ".join(self.words(text, role))
        if isinstance(text, str) and text.lstrip().startswith(_WORD_START):
            return " ".join(text.split())
        return " ".join(_sentencepiece(self.subwords).encode(" ".join(self.words(text, role)), out_type=str))

    def decode(self, symbols: str | Sequence[str], role: str = "target") -> str:
        """Symbols as text, with subwords and Moses' tokenisation undone. Other tokens keep their spaces."""
        words = self.join_subwords(symbols.split() if isinstance(symbols, str) else symbols)
        if self.tokenizer == "moses":
            return _moses_detokeniser(self._language(role))(words)
        return " ".join(words)

    def join_subwords(self, symbols: Sequence[str]) -> list[str]:
        return "".join(symbols).replace(_WORD_START, " ").split() if self.subwords else list(symbols)

    def words(self, text: str | Sequence[str], role: str = "target") -> list[str]:
        """Whole tokens, before any subwords. Each sentence of a list stays exactly one sentence."""
        if not isinstance(text, str):
            return [word for sentence in text for word in self.sentence_words(sentence, role)]
        if self.tokenizer != "prose":
            return self._tokenise(text, role)
        *others, last = self.sentences(text) or [plain_lines(text)]  # such as a lone mark
        # The end of the text ends its last sentence, so a title or a cut text gains no full stop.
        return self.words(others, role) + self.sentence_words(last, role, complete=False)

    def sentences(self, text: str) -> list[str]:
        """A text's sentences: as typed for prose, and otherwise tokenised."""
        if self.tokenizer == "prose":
            return prose.split_at(text, self.delimiters, self.lowercase, self.language)
        return [" ".join(words) for words in split_sentences(self.words(text), self.delimiters)]

    def sentence_words(self, sentence: str, role: str = "target", complete: bool = True) -> list[str]:
        """The tokens of one sentence, of which the last, and no other, is a delimiter."""
        return prose.as_one_sentence(self._tokenise(sentence, role), self.delimiters, complete)

    def _tokenise(self, text: str, role: str) -> list[str]:
        if self.tokenizer == "recipe":
            is_recipe_source = (self.kind, role) == ("recipes", "source")
            return parse_typed(text) if is_recipe_source else cleaning.tokenize(plain_lines(text))
        if self.tokenizer == "prose":
            return list(prose.tokenise(plain_text(text), self.lowercase))
        if self.tokenizer == "punctuation":
            return dialogues.clean(text, dialogues.DialogueSettings(lowercase=self.lowercase)).split()
        # A second pass of Moses would escape its own escapes.
        if self.tokenizer == "moses" and not _MOSES_OUTPUT.search(text):
            text = _moses_tokeniser(self._language(role), self.dash_splits)(text)
        return (text.lower() if self.lowercase else text).split()

    def _language(self, role: str) -> str:
        return self.source_lang if role == "source" else self.target_lang


def _is_released_iwslt14(folder: str | os.PathLike[str], manifest: Mapping[str, Any]) -> bool:
    """Release 0.1 recorded IWSLT'14 like any parallel corpus. It differs by its whole hyphenated words."""
    settings = [manifest.get(key) for key in ("tokenizer", "lowercase", "source_lang", "target_lang")]
    text = Path(folder, "valid.en")
    if settings != ["moses", True, "de", "en"] or not text.is_file():
        return False
    return any(re.search(r"[a-z]-[a-z]", line) for line in read_lines(text))


# The three libraries load on first use: sacremoses takes most of a second, which other corpora never need.
@lru_cache(maxsize=8)
def _moses_tokeniser(language: str, dash_splits: bool) -> Callable[[str], str]:
    from fairseq_coherence.corpora.parallel import make_tokeniser

    return make_tokeniser(language, moses=True, lowercase=False, dash_splits=dash_splits)


@lru_cache(maxsize=8)
def _moses_detokeniser(language: str) -> Callable[[list[str]], str]:
    from sacremoses import MosesDetokenizer

    return MosesDetokenizer(language).detokenize


@lru_cache(maxsize=8)
def _sentencepiece(model: str) -> Any:
    from sentencepiece import SentencePieceProcessor

    try:
        return SentencePieceProcessor(model_proto=base64.b64decode(model))
    except RuntimeError:
        raise UserError(f"the corpus's {SUBWORD_MODEL} is damaged: prepare the corpus again") from None
