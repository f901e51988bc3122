"""Read curves and flags from fairseq-train's logs, in the json, simple or tqdm format."""

import json
import logging
import math
import re
from collections import defaultdict
from dataclasses import dataclass

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.report.flags import logged_flags

logger = logging.getLogger(__name__)

Points = list[tuple[float, float]]  # (update, value)
Curves = dict[str, dict[str, Points]]  # by what is measured, then by subset

_INNER = "train_inner"
_NOT_DRAWN = re.compile(
    r"epoch|update|num_updates|wps|ups|wpb|bsz|lr|gnorm|clip|(train_)?wall|gb_free|loss_scale|ppl|best_.*"
)
_WITHIN_EPOCH = re.compile(r"epoch \d+: +\d+ / \d+ (.*)")
_END_OF_EPOCH = re.compile(r"epoch \d+ \| (?:valid on '([^']*)' subset \| )?(.*)")


@dataclass(frozen=True)
class Run:
    curves: Curves
    flags: dict[str, str]  # of its last start; empty if the log lacks fairseq's configuration


def read_run(path: str) -> Run:
    flags: dict[str, str] = {}
    curves: defaultdict[str, defaultdict[str, Points]] = defaultdict(lambda: defaultdict(list))
    not_finite = 0
    for line in read_lines(path):
        flags = logged_flags(line) or flags
        subset, logged = _parse(line)
        update = _number(logged.get("num_updates"))
        if update is None or not 0 <= update < 1e15:
            continue
        for name, text in logged.items():
            value = _number(text)
            if value is None or _NOT_DRAWN.fullmatch(name):
                continue
            if not abs(value) < 1e100:
                not_finite += 1
                continue
            points = curves[name][subset]
            while points and points[-1][0] >= update:  # a resumed run does these updates again
                points.pop()
            points.append((update, value))
    if not curves:
        raise UserError(f"--log {path} has no training statistics: save what fairseq-train prints, with 2>&1")
    if not_finite:
        logger.warning(f"{path}: {not_finite:,} logged values are NaN or infinite, and are not drawn")
    for subsets in curves.values():
        inner = subsets.pop(_INNER, [])
        if len(inner) > len(subsets.get("train", [])):
            subsets["train"] = inner
    return Run({name: dict(sorted(subsets.items())) for name, subsets in curves.items()}, flags)


def _parse(line: str) -> tuple[str, dict[str, object]]:
    """The subset that a line is about, and its statistics."""
    if (start := line.find('{"epoch"')) >= 0:
        try:
            logged = json.loads(line[start:])
        except (ValueError, RecursionError):  # the last line of a run that was killed
            return "", {}
        subset = next((key[: -len("_num_updates")] for key in logged if key.endswith("_num_updates")), None)
        if subset is None:
            return _INNER, logged
        return subset, {key.removeprefix(f"{subset}_"): value for key, value in logged.items()}
    if within := _WITHIN_EPOCH.search(line):
        return _INNER, _fields(within[1].split(", "), "=")
    if end := _END_OF_EPOCH.search(line):
        return end[1] or "train", _fields(end[2].split(" | "), " ")
    return "", {}


def _fields(fields: list[str], separator: str) -> dict[str, object]:
    return {name: value for name, _, value in (field.strip().partition(separator) for field in fields)}


def _number(value: object) -> float | None:
    try:
        return float(value) if isinstance(value, str | int | float) else None
    except ValueError:
        return None
    except OverflowError:
        return math.inf
