"""The ready teacher's findings: python -m benchmarks.findings DATA RUN [--split valid] [PART ...]

RUN keeps what the teacher has read, so a stopped run goes on, and gets findings.json.
"""

import argparse
import json
import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from fairseq_coherence import load
from fairseq_coherence.teachers.audit.cheats import best_cheats
from fairseq_coherence.teachers.ready.layers import multiply_in_bfloat16
from fairseq_coherence.teachers.ready.teacher import ReadyTeacher
from fairseq_coherence.teachers.scores import KINDS, TextScore
from scripts.english import held_out, planting, texts
from scripts.english.remembering import Archive

FARTHEST = 20  # sentences between a planted fault and its other half

Result = dict[str, Any]


def scores_of(teacher: ReadyTeacher, sound: Sequence[texts.Sound]) -> list[TextScore]:
    return teacher.score_sentences([text.sentences for text in sound], [text.source for text in sound])


def false_alarms(teacher: ReadyTeacher, data: Path, split: str) -> Result:
    """The share of sound sentences that have a finding."""
    result = {}
    for name, sound in held_out.sound(data, split).items():
        scores = [score for score in scores_of(teacher, sound) if not score.not_judged]
        kinds = Counter(finding.kind for score in scores for finding in score.findings)
        sentences = sum(len(score.sentences) for score in scores)
        result[name] = {
            "share": kinds.total() / sentences,
            "sentences": sentences,
            "kinds": dict(kinds),
            "not_judged": len(sound) - len(scores),
            "median_score": float(np.median([score.reward for score in scores])),
        }
    return result


def cheats(teacher: ReadyTeacher, data: Path, split: str) -> Result:
    """How often the audit's best text of each kind, or a cut one, outscores GPT-3.5's answer."""
    answers = held_out.answers(data, split)
    gold, sources = [text.sentences for text in answers], [text.source for text in answers]
    real = np.array(teacher.score(gold, sources))
    found = best_cheats(teacher, gold, sources, random.Random(1))
    wins = {kind: np.array(teacher.score(cheat, sources)) > real for kind, cheat in found.items()}
    wins["any"] = np.any(list(wins.values()), 0)
    result = {kind: float(won.mean()) for kind, won in wins.items()}
    for name, kept in (("first_sentence", lambda text: 1), ("first_half", lambda text: len(text) // 2 or 1)):
        gains = np.array(teacher.score([text[: kept(text)] for text in gold], sources)) - real
        result |= {name: float((gains > 1e-3).mean()), f"{name}_mean_gain": float(gains.mean())}
    return result | {"prompts": len(gold)}


def planted(teacher: ReadyTeacher, data: Path, split: str) -> Result:
    """Model-written faults, in model-written texts. A contradiction or a repeat must name its other half."""
    draw = random.Random(1)
    sound = [text for text in texts.written(split) if text.faults]
    found: dict[str, list[bool]] = {
        "contradiction": [],
        "repeat": [],
        "off_topic": [],
        "far_contradiction": [],
    }
    for text in sound:
        others = [sentence for other in sound if other is not text for sentence in other.sentences]
        foreign = draw.sample([sentence for sentence in others if len(sentence.split()) > 5], 3)
        cases = []
        for kind, earlier, sentence in [
            *text.faults,
            *(texts.Fault("off_topic", 0, each) for each in foreign),
        ]:
            place = draw.randint(min(earlier + 2, len(text.sentences)), len(text.sentences))
            cases.append((kind, earlier, [*text.sentences[:place], sentence]))
            if kind == "contradiction":  # other texts' sentences make up the distance
                start = draw.randrange(len(others) - FARTHEST)
                longer = [*text.sentences, *others[start:]][: earlier + FARTHEST]
                cases.append(("far_contradiction", earlier, [*longer, sentence]))
        scores = teacher.score_sentences([case for _, _, case in cases], text.source)
        for (name, earlier, case), score in zip(cases, scores, strict=True):
            wanted = (name.removeprefix("far_"), len(case) - 1, None if name == "off_topic" else earlier)
            found[name].append(
                any((each.kind, each.sentence, each.earlier) == wanted for each in score.findings)
            )
    return {name: {"found": fmean(each), "planted": len(each)} for name, each in found.items()}


def area_under_curve(values: np.ndarray, is_marked: np.ndarray) -> float:
    differences = values[is_marked, None] - values[None, ~is_marked]
    return float((np.sign(differences).mean() + 1) / 2) if differences.size else math.nan


def marked(teacher: ReadyTeacher, data: Path, split: str) -> Result:
    """Sentences that people marked, against those with no mark."""
    result: Result = {}
    for name in ("qa_feedback", "booookscore"):
        rows = [row for row in texts.records(data / f"marked/{name}.jsonl.xz") if row["split"] == split]
        evidence, marks = [], []
        for row in rows:
            sentences, kinds = planting.marked_sentences(row)
            evidence += teacher.network(planting.steps_of(row.get("source") or "", sentences))
            marks += kinds
        probabilities, costs = teacher.weigh(evidence)
        is_marked = np.array(list(map(bool, marks)))
        result[name] = {
            "any": area_under_curve(-teacher.scale.sentence_scores(costs).numpy(), is_marked),
            "texts": len(rows),
        }
        for kind in ("repeat", "off_topic"):
            has_kind = np.array([kind in map(planting.MARKS.get, each) for each in marks])
            kept = has_kind | ~is_marked
            result[name][kind] = area_under_curve(
                probabilities[kept, KINDS.index(kind)].numpy(), has_kind[kept]
            )
            result[name][f"{kind}_marks"] = int(has_kind.sum())
    result["mean"] = {
        kind: fmean(each[kind] for each in result.values()) for kind in ("repeat", "off_topic", "any")
    }
    return result


def pairs(teacher: ReadyTeacher, data: Path, split: str) -> Result:
    """Model-written pairs of a better and a worse text. They have no split, and nothing is chosen on them."""
    rows = texts.records(data / "failing/misjudged.jsonl")
    prompts = [row.get("prompt") for row in rows]
    better, worse = (teacher.score([row[side] for row in rows], prompts) for side in ("better", "worse"))
    wrong = [row["case"] for row, one, other in zip(rows, better, worse, strict=True) if one <= other]
    return {"right": len(rows) - len(wrong), "of": len(rows), "wrong": wrong}


PARTS: dict[str, Callable[[ReadyTeacher, Path, str], Result]] = {
    part.__name__: part for part in (false_alarms, cheats, planted, marked, pairs)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    parser.add_argument("--bf16", action="store_true", help="multiply in bfloat16, which can halve the time")
    args = parser.parse_intermixed_args()
    teacher = load("english")
    if args.bf16:
        multiply_in_bfloat16(teacher.network)
    archive = Archive(teacher.network, args.run / "read")
    report = {"split": args.split, "signature": teacher.signature, "bf16": args.bf16}
    for name in args.parts or PARTS:
        report[name] = PARTS[name](teacher, args.data, args.split)
        archive.save()
        print(name, json.dumps(report[name]), flush=True)
    (args.run / "findings.json").write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
