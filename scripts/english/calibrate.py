"""Fit the ready teacher's head, thresholds and score: python -m scripts.english.calibrate DATA RUN

RUN holds what train_roles and train_relations wrote, and gets checker.safetensors. The head learns from
planted and marked faults. Only the thresholds and the scale see other data, and only its `valid` rows.
"""

import argparse
import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from fairseq_coherence.metrics.agreement import spearman
from fairseq_coherence.teachers.ready import base_models, building, storing
from fairseq_coherence.teachers.ready.head import SIGNALS, FaultHead, as_rows
from fairseq_coherence.teachers.ready.layers import multiply_in_bfloat16
from fairseq_coherence.teachers.ready.scale import SURPRISES, VERDICTS, Costs, Scale
from fairseq_coherence.teachers.ready.signals import Observer, Signals, Step
from fairseq_coherence.teachers.scores import KINDS
from fairseq_coherence.text.splitting import split_text
from scripts.english import held_out, planting
from scripts.english.remembering import Archive

STEPS_AT_ONCE = 256
RATED_TEXTS = {"summeval": 256, "ctrleval": 300}
PLAINEST = 0.25  # wording gains nothing by being plainer than all but this share of sound sentences
UPDATES = 1200
WEIGHT_DECAY = 2e-4
FALSE_ALARMS = 0.05  # the most that any kind of sound text may get
# How the false alarms are shared out. The faults that readers mind most may raise the most.
SHARES = {"contradiction": 3, "repeat": 1.5, "off_topic": 2, "out_of_order": 1.5, "garbled": 1, "empty": 1}

# The scale's settings were chosen on the `valid` rows. scale.py says what each is.
SEVERITIES = {
    "off_topic": 3,
    "contradiction": 2.2,
    "repeat": 1.8,
    "garbled": 1.5,
    "out_of_order": 0.7,
    "empty": 0.5,
}
# People mind a sentence that comes too late far more than a gap.
STRICTNESS = {"earlier": 3, "later": -1, "foreign": 3, "repeated": 2, "garbled": 1, "generated": 1}
SETTINGS = {
    "severities": [SEVERITIES[kind] for kind in KINDS],
    "strictness": [STRICTNESS[name.removeprefix("verdict_")] for name in VERDICTS],
    "sureness": [2 if kind == "off_topic" else 5 for kind in KINDS],
    "benefit_of_doubt": [0.7],
    "copying": [3],
    "surprise_weights": [1, 0.15],
    "content_range": [0.1, 0.4],
    "silence": [1.2, 0.1],
    "doubt": [3, 1],
    "opening_surprise": [1],
    "vagueness_range": [-3.5, -2],
    "vagueness_weight": [0.8],
    "padding_range": [-3.5, 0],
    "padding_weight": [0.04],
    "circling": [0.05, 10],
    "entry_excuse": [0.5],
    "answering": [0.55, 3],
    "specific_prompt": [math.log(5), math.log(10)],
    "usual_roughness": [3],
}
ROUGHNESS_WEIGHTS = (0.6, 0.7, 0.8, 0.9, 1.0, 1.2)
ENOUGH_AGREEMENT = 0.45  # the roughness gets the least weight that reaches this


class Reading:
    def __init__(self, observer: Observer, folder: Path) -> None:
        self.observer = observer
        self.archive = Archive(observer, folder)

    @torch.no_grad()
    def signals(self, steps: Sequence[Step]) -> list[Signals]:
        found = []
        for start in tqdm(range(0, len(steps), STEPS_AT_ONCE), "reading", mininterval=20):
            found += [each.signals for each in self.observer(steps[start : start + STEPS_AT_ONCE])]
            self.archive.save()
        return found

    def texts(self, texts: Sequence[tuple[str, list[str]]]) -> list[list[Signals]]:
        """Each text is its source and its sentences."""
        signals = self.signals([step for text in texts for step in planting.steps_of(*text)])
        bounds = accumulate((len(sentences) for _, sentences in texts), initial=0)
        return [signals[start:end] for start, end in pairwise(bounds)]


def fit_head(head: FaultHead, labelled: list[planting.Labelled], signals: Tensor) -> None:
    targets = torch.zeros(len(labelled), 1 + len(KINDS))  # the first column is no fault
    for row, (_, kind, sureness) in enumerate(labelled):
        targets[row, 0] = 1 - sureness if kind else 1
        if kind:
            targets[row, 1 + KINDS.index(kind)] = sureness
    for name in SURPRISES:
        column = SIGNALS.index(name)
        head.least[column] = signals[targets[:, 0] == 1, column].quantile(PLAINEST)
    head.mean.copy_(signals.mean(0))
    head.deviation.copy_(signals.std(0).clamp(min=0.1))

    optimizer = torch.optim.Adam(head.requires_grad_().parameters(), 0.03)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda update: 1 - update / UPDATES)
    for _ in range(UPDATES):
        loss = F.cross_entropy(F.pad(head(signals), (1, 0)), targets)
        penalty = head.weights().square().sum() + F.softplus(head.outputs).square().sum()
        (loss + WEIGHT_DECAY * penalty).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    head.requires_grad_(False)


def set_thresholds(head: FaultHead, sound: dict[str, Tensor]) -> None:
    """Raise them until each kind of sound text is two standard errors under FALSE_ALARMS."""
    odds = {name: head(signals) for name, signals in sound.items()}
    shares = torch.tensor([SHARES[kind] for kind in KINDS])
    head.thresholds.zero_()  # a finding is at least likelier than not

    def rate(name: str) -> float:
        return float((odds[name] > head.thresholds).any(1).float().mean())

    def excess(name: str) -> float:
        error = math.sqrt(FALSE_ALARMS * (1 - FALSE_ALARMS) / len(odds[name]))
        return rate(name) + 2 * error - FALSE_ALARMS

    while excess(worst := max(odds, key=excess)) > 0:
        alarms = (odds[worst] > head.thresholds).sum(0)
        head.thresholds[(alarms / shares).argmax()] += 0.05
    print("false alarms:", {name: round(rate(name), 3) for name in odds}, "at", head.thresholds)


def agreements(rows: list[dict[str, Any]], scores: list[float]) -> dict[str, float]:
    """Spearman's rho on each set, which for SummEval is the mean within its groups."""
    groups: dict[str, dict[Any, list[tuple[float, float]]]] = {}
    for row, score in zip(rows, scores, strict=True):
        groups.setdefault(row["set"], {}).setdefault(row.get("group"), []).append((score, row["rating"]))
    return {
        name: fmean(spearman(*zip(*pairs, strict=True)) for pairs in each.values())
        for name, each in groups.items()
    }


def set_scale(scale: Scale, head: FaultHead, rows: list[dict[str, Any]], texts: list[list[Signals]]) -> None:
    for name, values in SETTINGS.items():
        scale[name].copy_(torch.tensor(values))
    scale["plainest"].copy_(head.least[[SIGNALS.index(name) for name in SURPRISES]])
    signals = as_rows([each for text in texts for each in text])
    for weight in ROUGHNESS_WEIGHTS:
        scale["roughness_weight"].fill_(weight)
        costs = scale.costs(signals, head.probabilities(signals))
        by_text = zip(*(part.split(list(map(len, texts))) for part in costs), strict=True)
        found = agreements(rows, [float(scale.text_score(Costs(*parts))) for parts in by_text])
        mean = fmean(found.values())
        print(
            f"roughness {weight}: agreement {mean:.3f}", {name: round(rho, 2) for name, rho in found.items()}
        )
        if mean >= ENOUGH_AGREEMENT:
            break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    args = parser.parse_args()
    torch.manual_seed(1)
    models = base_models.LANGUAGE_MODEL, base_models.ENCODER, base_models.ENTAILMENT
    description = {name: model._asdict() for name, model in zip(building.CHECKER_MODELS, models, strict=True)}
    weights = FaultHead().state_dict(prefix="faults.") | Scale().state_dict(prefix="scale.")
    for name in ("meaning", "relations"):
        trained = load_file(args.run / f"{name}.safetensors")
        weights |= {f"{name}.{key}": tensor.half().float() for key, tensor in trained.items()}
    teacher = building.build_teacher(
        storing.Parts(storing.read(storing.ORDER_WEIGHTS), storing.Stored(description, weights))
    )
    multiply_in_bfloat16(teacher.network)
    reading, head = Reading(teacher.network, args.run / "read"), teacher.head

    labelled = planting.labelled_steps(args.data)
    fit_head(head, labelled, as_rows(reading.signals([each.step for each in labelled])))
    sound = {
        name: as_rows(reading.signals([step for text in texts for step in planting.steps_of(*text[:2])]))
        for name, texts in held_out.sound(args.data, "valid").items()
    }
    set_thresholds(head, sound)
    rows = held_out.rated(args.data, "valid", RATED_TEXTS)
    set_scale(teacher.scale, head, rows, reading.texts([("", split_text(row["text"])) for row in rows]))
    checker = building.checker_of(teacher.network.meaning, teacher.network.relations, head, teacher.scale)
    storing.write(storing.Stored(description, checker.state_dict()), args.run / "checker.safetensors")


if __name__ == "__main__":
    main()
