"""fairseq takes typed lines as they are, unless flags repeat how the corpus was prepared. Ours record it."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from fairseq.tasks import FairseqTask

from fairseq_coherence.compat.run_config import run_setting
from fairseq_coherence.corpora.manifest import MANIFEST
from fairseq_coherence.corpora.preparation import Preparation

_build_tokenizer = FairseqTask.build_tokenizer


class TypedText:
    """A corpus's preparation, in the place of --tokenizer and --bpe.

    Attributes:
        is_raw: whether output is decoded into plain text. It is, unless the last text was typed as the
            corpus's symbols: whoever types symbols gets symbols back.
    """

    def __init__(self, preparation: Preparation, subwords_are_joined: bool = False) -> None:
        """`subwords_are_joined` says that --post-process joins them before `decode` is called."""
        self.preparation = preparation
        self._output = dataclasses.replace(preparation, subwords="") if subwords_are_joined else preparation
        self.is_raw = not subwords_are_joined  # --post-process alone asks for the corpus's whole tokens

    def encode(self, text: str, role: str = "source") -> str:
        typed, symbols = " ".join(text.split()), self.preparation.encode(text, role)
        if symbols != typed:
            self.is_raw = True
        elif self.preparation.decode(symbols, role) != typed:  # plain words could be either
            self.is_raw = False
        return symbols

    def decode(self, symbols: str) -> str:
        return self._output.decode(symbols) if self.is_raw else symbols


def corpus_preparation(settings: Any) -> Preparation:
    """That of the corpus in a task's settings, for the direction in which the task reads it."""
    preparation = Preparation.of_corpus(settings.data)
    source = getattr(settings, "source_lang", None)
    languages = {"source_lang": source, "target_lang": getattr(settings, "target_lang", source)}
    return dataclasses.replace(preparation, **{name: code for name, code in languages.items() if code})


def use_preparation(task: Any) -> TypedText | None:
    """Set `task.typed_text`, if the task leaves typed lines to a tokeniser and its corpus names one."""
    if getattr(task, "prepares_typed_lines", False):
        return None
    preparation = getattr(task, "preparation", None)
    settings = task.cfg or getattr(task, "args", None)
    if preparation is None and Path(str(getattr(settings, "data", None)), MANIFEST).is_file():
        preparation = corpus_preparation(settings)
    if preparation is None or not preparation.kind:
        return None
    task.typed_text = TypedText(preparation, run_setting(task, "common_eval.post_process") == "sentencepiece")
    return task.typed_text


@functools.wraps(_build_tokenizer)
def build_tokenizer(self: Any, args: Any) -> Any:
    tokenizer = _build_tokenizer(self, args)
    return tokenizer if tokenizer or run_setting(self, "bpe._name") else use_preparation(self)
