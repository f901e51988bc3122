"""`fairseq-coherence score`"""

import argparse
import dataclasses
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tabulate import tabulate

from fairseq_coherence.cli import teacher_input
from fairseq_coherence.cli.table_output import (
    add_output_argument,
    output_rows,
    print_json_list,
    with_progress,
)
from fairseq_coherence.cli.teacher_input import on_one_line
from fairseq_coherence.errors import counted
from fairseq_coherence.metrics.statistics import CONFIDENCE
from fairseq_coherence.scoring.tally import Comparison, Summary
from fairseq_coherence.teachers.scores import KINDS, Finding, TextScore

if TYPE_CHECKING:
    from fairseq_coherence.scoring.judge import Judge, Scored

_TYPICAL_COLUMNS = {
    "coherence": 0.0,
    "weakest_sentence": "",
    "weakest_score": 0.0,
    "findings": [dataclasses.asdict(Finding("repeat", sentence=1, probability=1.0, earlier=0))],
    "not_judged": "",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=teacher_input.FILE_HELP)
    teacher_input.add_teacher_arguments(parser)
    teacher_input.add_comparing_arguments(parser)
    parser.add_argument(
        "--ref",
        metavar="R",
        help="for an absolute or relative teacher: one reference a line (default: the T- lines of FILE)",
    )
    add_output_argument(parser, f"each input row with its {', '.join(_TYPICAL_COLUMNS)}")
    parser.add_argument("--summary", action="store_true", help="print only the mean, or the systems' table")


def run(args: argparse.Namespace) -> None:
    prints_each = not args.summary and (args.json or not args.output)
    inputs = [args.file, args.src, args.teacher, args.ref]
    with teacher_input.start_job(args.output) as job:
        texts, summary = teacher_input.texts_to_compare(args)
        with output_rows(args.output if job.leads else None, inputs, _TYPICAL_COLUMNS) as rows:
            judge, texts = teacher_input.judge_for(args, texts)
            results = judge.score(texts.documents, job)
            if not job.leads:
                return job.help_with(results)

            def scores() -> Iterator[TextScore]:
                for scored in with_progress(results, prints_each):
                    summary.add(*scored)
                    if rows:
                        rows.add(scored.document.row, _columns(judge, scored), scored.document.layout)
                    yield scored.score

            if prints_each and args.json:
                print_json_list(map(_as_json, scores()))
            else:
                for number, score in enumerate(scores()):
                    if prints_each:
                        _print_text(number, score)
    summary.warn()
    if args.summary or not args.json:
        _print_summary(summary, judge, args.json)


def _columns(judge: "Judge", scored: "Scored") -> dict[str, object]:
    score = scored.score
    rewards = [] if score.not_judged else [reward for _, reward in score.sentences]
    return {
        "coherence": None if score.not_judged else score.reward,
        "weakest_sentence": judge.as_typed(scored)[rewards.index(min(rewards))] if rewards else None,
        "weakest_score": min(rewards, default=None),
        "findings": list(map(dataclasses.asdict, score.findings)),
        "not_judged": score.not_judged,
    }


def _as_json(score: TextScore) -> dict[str, object]:
    return {
        "reward": None if score.not_judged else score.reward,
        "sentences": [{"text": text, "reward": reward} for text, reward in score.sentences],
        **({} if score.end is None else {"end": score.end}),
        "findings": list(map(dataclasses.asdict, score.findings)),
        **({"not_judged": score.not_judged} if score.not_judged else {}),
    }


def _print_text(number: int, score: TextScore) -> None:
    if score.not_judged:
        print(f"        text {number} is not judged: {score.not_judged}", flush=True)
        return
    lines = [f"{score.reward:+.3f}  text {number}"]
    for place, (sentence, reward) in enumerate(score.sentences):
        reasons = "; ".join(finding.reason for finding in score.findings if finding.sentence == place)
        lines.append(f"    {reward:+.3f}  {on_one_line(sentence)}" + (f"   <- {reasons}" if reasons else ""))
    if score.end is not None:
        lines.append(f"    {score.end:+.3f}  (end)")
    print("\n".join(lines), flush=True)


def _print_summary(summary: Summary, judge: "Judge", as_json: bool) -> None:
    whole = summary.whole
    if summary.system_field:
        comparison = summary.compare(judge.signature, judge.kinds)
        print(json.dumps(comparison.to_json()) if as_json else _comparison_tables(comparison))
    elif as_json:
        found = {"findings": whole.findings, "not_judged": whole.not_judged, "signature": judge.signature}
        print(json.dumps({"reward": whole.mean, "texts": whole.texts, **found}))
    elif whole.mean is None:
        print(f"No text of {summary.name} was judged.\n{judge.signature}")
    else:
        print(f"{whole.mean:+.3f}  mean reward of {counted(whole.texts, 'text')} in {summary.name}")
        print(judge.signature)


def _comparison_tables(comparison: Comparison) -> str:
    systems = comparison.systems
    counts = [name for name in ("texts", "not_judged", "unpaired") if comparison.counts[name]]
    kinds = [kind for kind in KINDS if kind in systems[0].scores]
    scores, findings = [], []
    for system in systems:
        name, found = on_one_line(system.name), system.scores
        change = system.differences.get("coherence")
        numbers = [*(system.counts[count] for count in counts), found["mean_length"], found["coherence"]]
        scores.append([name, *numbers, str(change or "")])
        findings.append([name, *(found[kind] for kind in kinds)])

    headers = ["system", *counts, "words", "coherence", "difference"]
    formats = [".0f"] * (len(counts) + 2) + ["+.2f"]
    parts = [tabulate(scores, headers, floatfmt=formats, disable_numparse=[0])]
    if kinds:
        parts.append(tabulate(findings, ["in 100 sentences", *kinds], floatfmt=".1f", disable_numparse=[0]))
    notes = [comparison.signature]
    if any(system.differences for system in systems):
        notes.insert(
            0,
            f"Differences are from {scores[0][0]}, on the sources that both answered, "
            f"with {CONFIDENCE}% bootstrap intervals. * excludes 0.",
        )
    return "\n\n".join([*parts, "\n".join(notes)])
