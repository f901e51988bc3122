"""Score systems with a preset, and compare each with the first."""

import dataclasses
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from fairseq_coherence import __version__
from fairseq_coherence.errors import UserError, flag
from fairseq_coherence.evaluation.generate_output import read_references
from fairseq_coherence.evaluation.presets.base import EvaluationSettings, Preset, fingerprint
from fairseq_coherence.evaluation.presets.documents import DocumentsPreset
from fairseq_coherence.evaluation.presets.ordering import OrderingPreset
from fairseq_coherence.evaluation.presets.recipes import RecipesPreset
from fairseq_coherence.evaluation.presets.reordering import ReorderingPreset
from fairseq_coherence.evaluation.presets.samples import SamplesPreset
from fairseq_coherence.evaluation.presets.translation import TranslationPreset
from fairseq_coherence.evaluation.systems import System, answer_same_sources, scoring_fault, with_references
from fairseq_coherence.metrics.statistics import Difference, Statistic, difference, resample
from fairseq_coherence.metrics.unknown_words import UNKNOWN

logger = logging.getLogger(__name__)

PRESETS: dict[str, type[Preset]] = {
    "recipes": RecipesPreset,
    "documents": DocumentsPreset,
    "ordering": OrderingPreset,
    "reordering": ReorderingPreset,
    "translation": TranslationPreset,
    "samples": SamplesPreset,
}


@dataclass(frozen=True)
class SystemScores:
    name: str
    scores: dict[str, float | None]  # None where a score is missing
    differences: dict[str, Difference]  # from the first system


@dataclass(frozen=True)
class Evaluation:
    systems: list[SystemScores]
    signature: str
    missing: dict[str, str]
    counts: dict[str, int]
    # For each system, what its scores were computed from.
    statistics: Sequence[Mapping[str, Statistic]] = dataclasses.field(default=(), compare=False, repr=False)

    @property
    def score_names(self) -> list[str]:
        return list(dict.fromkeys(name for system in self.systems for name in system.scores))

    def to_json(self) -> dict[str, object]:
        systems = list(map(dataclasses.asdict, self.systems))
        return {
            "systems": systems,
            "signature": self.signature,
            "missing": self.missing,
            "counts": self.counts,
        }


def match_references(
    preset: str, systems: Sequence[System], path: str | None
) -> tuple[list[System], list[str]]:
    """A reference for each sample, or for free samples a pool of any size, which may be empty."""
    if PRESETS[preset].paired:
        return with_references(systems, path)
    pool = read_references(path) if path else [sample.reference or "" for sample in systems[0].samples]
    return list(systems), pool


def evaluate(
    preset_name: str,
    systems: Sequence[System],
    references: Sequence[str],
    settings: EvaluationSettings,
    further_scores: Mapping[str, Callable[[System], Statistic]] | None = None,
) -> Evaluation:
    """Score each system with the preset, and with `further_scores`, such as a teacher's reward."""
    _check_settings(preset_name, settings)
    kind = PRESETS[preset_name]
    if fault := scoring_fault(systems, references, kind.tokenizer_for(systems, references, settings)):
        raise UserError(fault)
    preset = kind(systems, references, settings)
    wanted = [name for name in preset.scores if preset.wants(name)]
    missing = {name: advice for name, advice in preset.missing.items() if name in wanted}
    measured = [preset.measure(system) for system in systems]
    for name, measure in (further_scores or {}).items():
        wanted.append(name)
        for system, statistics in zip(systems, measured, strict=True):
            statistics[name] = measure(system)
    results = []
    differences = _differences(measured, wanted, preset.paired or answer_same_sources(systems), settings)
    for system, statistics, against_first in zip(systems, measured, differences, strict=True):
        scores = {
            name: _value(statistics.get(name)) for name in wanted if name in statistics or name in missing
        }
        results.append(SystemScores(system.name, scores, against_first))

    signature: dict[str, object] = {"preset": preset_name}
    if any(references):
        signature["refs"] = fingerprint([text for text in references if text or preset.paired])
    signature.update(preset.signature)
    if len(systems) > 1 and settings.resamples:
        signature.update(bootstrap=settings.resamples, seed=settings.seed)
    signature["version"] = __version__
    unknown = sum(len(UNKNOWN.findall(text)) for text in references) if preset.masks_unknown_words else 0
    counts = {"references": sum(map(bool, references)), "unknown_reference_words": unknown, **preset.counts}
    _warn(missing, counts)
    signed = "|".join(f"{key}:{value}" for key, value in signature.items())
    return Evaluation(results, signed, missing, counts, measured)


def _check_settings(name: str, settings: EvaluationSettings) -> None:
    preset = PRESETS[name]
    for field in dataclasses.fields(settings):
        general = field.name in ("only", "resamples", "seed")
        if (
            not general
            and field.name not in preset.accepts
            and getattr(settings, field.name) != field.default
        ):
            raise UserError(f"{flag(field.name)} does not apply to --preset {name}")
    if settings.tokenize not in (None, *preset.tokenizers):
        raise UserError(f"--tokenize for --preset {name} is one of {', '.join(preset.tokenizers)}")
    for score in settings.only or ():
        if score not in preset.scores:
            raise UserError(f"--only {score}: --preset {name} has {', '.join(preset.scores)}")


def _value(statistic: Statistic | None) -> float | None:
    return None if statistic is None or math.isnan(statistic.value) else statistic.value


def _differences(
    measured: Sequence[dict[str, Statistic]], names: Sequence[str], paired: bool, settings: EvaluationSettings
) -> list[dict[str, Difference]]:
    differences: list[dict[str, Difference]] = [{} for _ in measured]
    if len(measured) == 1 or not settings.resamples:
        return differences
    for name in names:
        first = measured[0].get(name)
        if first is None or not first.resamplable:
            continue
        baseline = resample(first, settings.resamples, [settings.seed, 0])
        for number, statistics in enumerate(measured[1:], start=1):
            if name in statistics:
                drawn = resample(
                    statistics[name], settings.resamples, [settings.seed, 0 if paired else number]
                )
                if found := difference(statistics[name].value - first.value, drawn - baseline):
                    differences[number][name] = found
    return differences


def _warn(missing: dict[str, str], counts: dict[str, int]) -> None:
    for name, advice in missing.items():
        logger.warning(f"{name} is missing: {advice}")
    if unknown := counts["unknown_reference_words"]:
        logger.warning(f"{unknown:,} unknown words in the references match nothing")
    if single := counts.get("texts_of_one_sentence"):
        logger.warning(f"{single:,} texts have one sentence, and are left out of kendall_tau")
    if actionless := counts.get("references_without_action"):
        logger.warning(
            f"{actionless:,} references have no action, and are left out of the action and state scores"
        )
