"""The base classes of the presets, and their settings."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar

import sacrebleu

from fairseq_coherence.evaluation.systems import System
from fairseq_coherence.metrics.statistics import Statistic
from fairseq_coherence.metrics.unknown_words import mask_reference


@dataclass(frozen=True)
class EvaluationSettings:
    """The flags of `evaluate`, under their own names. Files are paths."""

    train: str | None = None
    recipes: str | None = None
    lexicon: str | None = None
    cider_sigma: float | None = None
    tokenize: str | None = None
    lowercase: bool = False
    yisi_encoder: str | None = None
    yisi_layer: int | None = None
    only: Collection[str] | None = None
    resamples: int = 1000
    seed: int = 12345
    delimiters: Sequence[str] | None = None
    language: str | None = None


class Preset:
    """Prepares what depends on the references once, then measures one system at a time."""

    scores: ClassVar[tuple[str, ...]]
    # Those of the settings that mean something to this preset, beyond `only`, `resamples` and `seed`.
    accepts: ClassVar[tuple[str, ...]]
    tokenizers: ClassVar[tuple[str, ...]] = ("13a", "intl", "zh", "char", "none")
    # Whether the n-th text of every system answers the same input.
    paired: ClassVar[bool] = True
    masks_unknown_words: ClassVar[bool] = True

    def __init__(
        self, systems: Sequence[System], references: Sequence[str], settings: EvaluationSettings
    ) -> None:
        self.settings = settings
        self.signature: dict[str, object] = {}
        self.missing: dict[str, str] = {}  # for a score that cannot be had, how to get it
        self.counts: dict[str, int] = {}

    @classmethod
    def tokenizer_for(
        cls, systems: Sequence[System], references: Sequence[str], settings: EvaluationSettings
    ) -> str | None:
        """--tokenize, or the one of sacrebleu's tokenisers that stands in for it."""
        return settings.tokenize

    def wants(self, *names: str) -> bool:
        return self.settings.only is None or any(name in self.settings.only for name in names)

    def measure(self, system: System) -> dict[str, Statistic]:
        raise NotImplementedError


class BleuPreset(Preset):
    """A preset that scores with sacrebleu, and takes its words from sacrebleu's tokeniser."""

    @classmethod
    def tokenizer_for(
        cls, systems: Sequence[System], references: Sequence[str], settings: EvaluationSettings
    ) -> str:
        return settings.tokenize or "none"

    def __init__(
        self, systems: Sequence[System], references: Sequence[str], settings: EvaluationSettings
    ) -> None:
        super().__init__(systems, references, settings)
        tokenizer = self.tokenizer_for(systems, references, settings)
        self.bleu = sacrebleu.BLEU(lowercase=settings.lowercase, tokenize=tokenizer, force=True)
        self.references = [mask_reference(text) for text in references]
        case = "lc" if settings.lowercase else "mixed"
        self.signature.update(tok=tokenizer, case=case, smooth="exp", sacrebleu=sacrebleu.__version__)

    def words(self, text: str) -> list[str]:
        return self.bleu.tokenizer(text.lower() if self.settings.lowercase else text).split()

    def word_pairs(self, hypotheses: Sequence[str]) -> list[tuple[list[str], list[str]]]:
        return list(zip(map(self.words, hypotheses), map(self.words, self.references), strict=True))


def fingerprint(texts: Sequence[str]) -> str:
    """How many texts, and a hash of them that ignores spacing."""
    digest = hashlib.sha256()
    for text in texts:
        digest.update((" ".join(text.split()) + "\n").encode())
    return f"{len(texts)}-{digest.hexdigest()[:8]}"
