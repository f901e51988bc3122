"""How a tree task turns typed words and templates into ids, and prints them again."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fairseq.data import Dictionary, encoders
from omegaconf import OmegaConf

from fairseq_coherence.data.templates import GAP_MARK, check_template, template_pieces
from fairseq_coherence.data.typed_words import PrintingDictionary, Respelling, TypedTemplate, TypedWords
from fairseq_coherence.tasks.base import CoherenceTask
from fairseq_coherence.tree.structure import GAP


def moses(args: Any, source: str, target: str) -> Any:
    """A Moses tokeniser. fairseq tells it the languages only when -s and -t are given."""
    return encoders.build_tokenizer(OmegaConf.create({**args, "source_lang": source, "target_lang": target}))


class TypedWordsTask(CoherenceTask):
    def __init__(self, cfg: Any, **kwargs: Any) -> None:
        super().__init__(cfg, **kwargs)
        self.typed = TypedWords()
        self._printing: dict[str, Dictionary] = {}
        self._target_moses: Any = None  # from --tokenizer moses
        self._bpe: Any = None

    def languages(self) -> tuple[str, str]:
        """Of the source and of the target."""
        raise NotImplementedError

    @property
    def source_dictionary(self) -> Dictionary:
        return self._printing_dictionary("source" if "source" in self.dictionaries else "target")

    @property
    def target_dictionary(self) -> Dictionary:
        return self._printing_dictionary("target")

    def _printing_dictionary(self, role: str) -> Dictionary:
        if role not in self._printing:
            self._printing[role] = PrintingDictionary(self.dictionaries[role], self.typed)
        return self._printing[role]

    def build_tokenizer(self, args: Any) -> Any:
        if getattr(args, "_name", None) != "moses":
            return super().build_tokenizer(args)
        source, target = self.languages()
        self._target_moses = moses(args, target, target)  # a template is in the target's language
        return moses(args, source, target)

    def build_bpe(self, args: Any) -> Any:
        self._bpe = super().build_bpe(args)
        return self._bpe

    def typed_ids(self, text: str, role: str) -> list[int]:
        """Ids that print as typed. The model reads a word that its dictionary lacks as unknown."""
        return self.typed.ids(text, self.dictionaries[role])

    def typed_template(self, line: str, encode_fn: Any, prefix: str = "") -> int:
        """The one id that stands for a template in `src_tokens`. It prints after `prefix`."""
        check_template(line)
        if self.typed_text is not None:  # it notes whether text is typed raw, to answer in kind
            self.typed_text.encode(line.replace(GAP_MARK, " "), "target")
        pieces = template_pieces(line, *self._target_codec(encode_fn))
        items: list[int] = []
        respellings, fixed = [], 0
        for symbols, typed in pieces:
            if symbols == GAP_MARK:
                items.append(GAP)
                continue
            ids = self.typed_ids(symbols, "target")
            if typed:
                respellings.append(Respelling(fixed, fixed + len(ids), self.typed_ids(typed, "target")[0]))
            items, fixed = items + ids, fixed + len(ids)
        shown = " ".join(f"{prefix} {' '.join(piece.typed or piece.symbols for piece in pieces)}".split())
        return self.typed.template_id(TypedTemplate(tuple(items), tuple(respellings)), shown)

    def _target_codec(self, encode_fn: Any) -> tuple[Callable[[str], str], Callable[[str], str] | None]:
        """What turns target text into symbols, and what detokenises them, if anything does."""
        tokeniser, bpe = self._target_moses, self._bpe
        if tokeniser is not None and bpe is not None:
            return lambda text: bpe.encode(tokeniser.encode(text)), lambda text: tokeniser.decode(
                bpe.decode(text)
            )
        if tokeniser is not None:
            return tokeniser.encode, tokeniser.decode
        if self.typed_text is None:
            return encode_fn, None
        detokenises = self.preparation.tokenizer == "moses"
        return partial(
            self.preparation.encode, role="target"
        ), self.preparation.decode if detokenises else None
