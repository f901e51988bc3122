"""A trained generator for Python: typed lines in, texts and scores out."""

import copy
import logging
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, overload

import torch
from fairseq import utils
from fairseq.data import data_utils
from fairseq.models import FairseqLanguageModel
from fairseq.token_generation_constraints import pack_constraints
from torch import Tensor

from fairseq_coherence.compat.typed_text import use_preparation
from fairseq_coherence.data import corpus
from fairseq_coherence.decoding import generation_flags
from fairseq_coherence.errors import UserError
from fairseq_coherence.hub.options import configure
from fairseq_coherence.tasks.base import CoherenceTask
from fairseq_coherence.text.subwords import Vocabulary
from fairseq_coherence.tree.structure import Tree

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hypothesis:
    """One output for one line.

    Attributes:
        score: what the search ranks by: the natural log-probability, by default divided by the length
        tokens: the text in the model's symbols
        tree: a tree model's tree, over the positions of `tokens`
    """

    text: str
    score: float
    tokens: tuple[str, ...]
    tree: Tree | None = None


class _Line(NamedTuple):
    ids: Tensor
    is_raw: bool  # typed as prose, and so answered in prose
    constraints: list[Tensor]


class Writer:
    """Takes the lines that `fairseq-interactive` takes. Several `models` decode as an ensemble."""

    def __init__(self, models: Sequence[Any], task: Any, cfg: Any) -> None:
        self.models = list(models)
        self.task = task
        self.tokenizer = task.build_tokenizer(cfg.tokenizer) if cfg.get("tokenizer") else None
        self.bpe = task.build_bpe(cfg.get("bpe"))
        self._typed_text = None if self.tokenizer or self.bpe else use_preparation(task)

    def to(self, device: torch.device | str) -> "Writer":
        for model in self.models:
            model.to(device)
        return self

    @overload
    def generate(self, lines: str, batch_size: int = 32, **options: Any) -> str: ...  # type: ignore[overload-overlap]

    @overload
    def generate(self, lines: Sequence[str], batch_size: int = 32, **options: Any) -> list[str]: ...

    def generate(self, lines: str | Sequence[str], batch_size: int = 32, **options: Any) -> str | list[str]:
        """The best text for each line. Decoding is greedy unless `options` say otherwise.

        Options are decoding flags with underscores: `beam=5`, `sampling=True`, `guide="teacher.pt"`.
        """
        if isinstance(lines, str):
            return self.generate([lines], batch_size, **options)[0]
        if options.pop("nbest", 1) != 1:
            raise UserError("generate() gives one text for each line: for nbest, call hypotheses()")
        return [found[0].text for found in self.hypotheses(lines, 1, batch_size, **options)]

    @overload
    def hypotheses(  # type: ignore[overload-overlap]
        self, lines: str, nbest: int = 1, batch_size: int = 32, **options: Any
    ) -> list[Hypothesis]: ...

    @overload
    def hypotheses(
        self, lines: Sequence[str], nbest: int = 1, batch_size: int = 32, **options: Any
    ) -> list[list[Hypothesis]]: ...

    def hypotheses(self, lines: Any, nbest: int = 1, batch_size: int = 32, **options: Any) -> Any:
        """Up to `nbest` outputs for each line, the best first. `beam` is `nbest` unless it is given."""
        if isinstance(lines, str):
            return self.hypotheses([lines], nbest, batch_size, **options)[0]
        if nbest < 1:
            raise UserError(f"nbest must be at least 1, not {nbest}")
        seed = options.pop("seed", None)
        task, flags = configure(self.task, {"beam": nbest, "nbest": nbest, **options})
        models = self._with_dropout(flags) if flags.retain_dropout else self.models
        generator = _build_generator(task, models, flags)
        typed = self._read(task, lines, bool(flags.constraints))
        found: list[list[Hypothesis]] = [[] for _ in typed]
        with torch.random.fork_rng(enabled=seed is not None):
            if seed is not None:
                torch.manual_seed(seed)
            for rows, inputs in self._batches(task, typed, batch_size):
                required = None
                if flags.constraints:
                    required = pack_constraints([typed[row].constraints for row in rows]).to(self._device)
                outputs = task.inference_step(generator, models, {"net_input": inputs}, constraints=required)
                for row, output in zip(rows, outputs, strict=True):
                    found[row] = [self._describe(each, typed[row].is_raw) for each in output[:nbest]]
        return found

    @overload
    def score(self, sources: str | None, targets: str, batch_size: int = 32) -> float: ...  # type: ignore[overload-overlap]

    @overload
    def score(
        self, sources: Sequence[str] | str | None, targets: Sequence[str], batch_size: int = 32
    ) -> list[float]: ...

    def score(self, sources: Any, targets: Any, batch_size: int = 32) -> Any:
        """Each target's natural log-probability given its source, summed over its tokens and its end.

        One string as `sources` serves all targets. None is for a model without a source. A tree model
        scores one tree of each text, as with --score-reference, which gives a lower bound.
        """
        if isinstance(targets, str):
            return self.score(sources, [targets], batch_size)[0]
        if sources is None or isinstance(sources, str):
            sources = [sources or ""] * len(targets)
        if len(sources) != len(targets):
            raise UserError(f"score() got {len(sources)} sources but {len(targets)} targets")
        is_language_model = isinstance(self.models[0], FairseqLanguageModel)
        if any(sources) and (is_language_model or not getattr(self.task, "has_source", True)):
            raise UserError("this model reads no source: call score(None, targets)")
        task, dictionary = copy.copy(self.task), self.task.target_dictionary
        flags = generation_flags.complete_flags(Namespace(score_reference=True))
        scorer = _build_generator(task, self.models, flags)
        scores = [0.0] * len(targets)
        for rows, inputs in self._batches(task, self._read(task, sources), batch_size):
            texts = [self._target_ids(targets[row]) for row in rows]
            target, previous = (
                data_utils.collate_tokens(texts, dictionary.pad(), move_eos_to_beginning=shift).to(
                    self._device
                )
                for shift in (False, True)
            )
            inputs = (
                {"src_tokens": previous} if is_language_model else {**inputs, "prev_output_tokens": previous}
            )
            outputs = task.inference_step(scorer, self.models, {"net_input": inputs, "target": target})
            for row, output in zip(rows, outputs, strict=True):
                scores[row] = output[0]["positional_scores"].float().sum().item()
        return scores

    @property
    def _device(self) -> torch.device:
        return next(self.models[0].parameters()).device

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.task.target_dictionary.symbols)

    def _with_dropout(self, flags: Namespace) -> list[Any]:
        """Copies of the models, since fairseq cannot turn their dropout off again."""
        models = copy.deepcopy(self.models)
        for model in models:
            model.prepare_for_inference_(Namespace(generation=flags))
        return models

    def _read(self, task: Any, lines: Sequence[str], has_constraints: bool = False) -> list[_Line]:
        symbols: list[str] = []

        def encode(text: str) -> str:
            encoded = self._encode(text)
            symbols.extend(encoded.split())
            return encoded

        typed = []
        for line in lines:
            if not isinstance(line, str):
                raise UserError(f"a line must be a string, not {type(line).__name__}")
            line, *phrases = line.strip().split("\t") if has_constraints else [line.strip()]
            if self._typed_text:
                self._typed_text.is_raw = True
            (ids,), _ = task.get_interactive_tokens_and_lengths([line], encode)
            is_raw = bool(self._typed_text and self._typed_text.is_raw)
            typed.append(_Line(ids, is_raw, [self._target_ids(phrase)[:-1] for phrase in phrases]))
        _warn_if_mostly_unknown(symbols, task)
        return typed

    def _batches(
        self, task: Any, typed: list[_Line], size: int
    ) -> Iterator[tuple[list[int], dict[str, Tensor]]]:
        """Each batch's inputs, and the positions of its rows among the lines."""
        if size < 1:
            raise UserError(f"batch_size must be at least 1, not {size}")
        for start in range(0, len(typed), size):
            ids = [line.ids for line in typed[start : start + size]]
            dataset = task.build_dataset_for_inference(ids, [len(row) for row in ids])
            batch = dataset.collater([dataset[index] for index in range(len(dataset))])
            inputs = {
                name: batch["net_input"][name].to(self._device) for name in ("src_tokens", "src_lengths")
            }
            yield [start + index for index in batch["id"].tolist()], inputs

    def _encode(self, text: str, role: str = "source") -> str:
        if self._typed_text:
            return self._typed_text.encode(text, role)
        for encoder in (self.tokenizer, self.bpe):
            text = encoder.encode(text) if encoder else text
        return text

    def _target_ids(self, text: str) -> Tensor:
        if isinstance(self.task, CoherenceTask):
            return self.task.target_ids(text, lambda part: self._encode(part, "target"))
        return corpus.encode(self._encode(text, "target").split(), self.task.target_dictionary)

    def _describe(self, hypothesis: dict[str, Any], is_raw: bool) -> Hypothesis:
        dictionary = self.task.target_dictionary
        ids = utils.strip_pad(hypothesis["tokens"], dictionary.eos()).tolist()
        tokens = tuple(dictionary[number] for number in ids)
        text = self.task.output_text(ids) if isinstance(self.task, CoherenceTask) else None
        if text is None and self._typed_text and is_raw:
            text = self._typed_text.preparation.decode(tokens)
        elif text is None:
            text = self.bpe.decode(" ".join(tokens)) if self.bpe else self._join_subwords(tokens)
        text = self.tokenizer.decode(text) if self.tokenizer else text
        return Hypothesis(text, float(hypothesis["score"]), tokens, hypothesis.get("tree"))

    def _join_subwords(self, tokens: Sequence[str]) -> str:
        marks = self._vocabulary
        kind = "sentencepiece" if marks.marks_starts else "subword_nmt" if marks.marks_continuations else None
        return " ".join(data_utils.post_process(" ".join(tokens), kind).split())


def _build_generator(task: Any, models: list[Any], flags: Namespace) -> Any:
    if isinstance(task, CoherenceTask):
        return task.build_generator(models, flags)
    return generation_flags.checked_generator(task.build_generator, models, flags, task.target_dictionary)


def _warn_if_mostly_unknown(symbols: list[str], task: Any) -> None:
    known = task.source_dictionary.indices, task.target_dictionary.indices
    unknown = sum(all(symbol not in indices for indices in known) for symbol in symbols)
    if unknown >= 3 and 2 * unknown > len(symbols):
        logger.warning(
            f"the model does not know {unknown} of the {len(symbols)} typed words. If its corpus was "
            "tokenised or split into subwords, give load() data=, or tokenizer= and bpe=."
        )
