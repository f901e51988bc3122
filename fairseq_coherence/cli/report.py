"""fairseq-coherence report"""

import argparse
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_coherence.cli.evaluation_input import add_scoring_arguments, add_system_arguments, settings_of
from fairseq_coherence.cli.values import whole_number
from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.comparison import PRESETS, evaluate, match_references
from fairseq_coherence.evaluation.systems import System, read_recipes_for, read_systems
from fairseq_coherence.files.atomic import atomic_file
from fairseq_coherence.metrics.statistics import Statistic, mean
from fairseq_coherence.recipes.lexicon import load_lexicon
from fairseq_coherence.recipes.source import TITLE_END
from fairseq_coherence.report import examples
from fairseq_coherence.report.drawing import draw_chart
from fairseq_coherence.report.logs import read_curves
from fairseq_coherence.report.page import Page

if TYPE_CHECKING:
    from fairseq_coherence.teachers.teacher import TextScore


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_system_arguments(parser, required=False)
    add("--output", required=True, metavar="PAGE", help="the HTML file to write")
    add("--teacher", metavar="T", help="a teacher's checkpoint, to shade sentences by reward")
    add("--trees", action="extend", nargs="+", metavar="F", help="output decoded with --print-alignment")
    add("--log", action="extend", nargs="+", metavar="L", help="what fairseq-train printed")
    add("--examples", type=whole_number(0), default=12, metavar="N", help="texts and trees to show (12)")
    add("--title", default="fairseq-coherence report", help="of the page")
    add("--preset", choices=list(PRESETS), help="which scores (by default, found from the first --hyp)")
    add_scoring_arguments(parser)
    parser.set_defaults(hyp=[], trees=[], log=[])


def run(args: argparse.Namespace) -> None:
    _check(args)
    page = Page(args.title)
    for path, run_name in zip(args.log, _short_names(args.log), strict=True):
        page.charts.append(
            (run_name, [draw_chart(name, subsets) for name, subsets in read_curves(path).items()])
        )
    systems = read_systems(args.hyp, args.name or _short_names(args.hyp))
    for system in read_systems(args.trees, _short_names(args.trees)) or filter(examples.has_trees, systems):
        page.trees.append((system.name, examples.grown_trees(system, args.examples, args.seed)))
    if systems:
        _add_systems(page, systems, args)
    html = page.render()
    with atomic_file(args.output) as file:
        file.write(html.encode(errors="replace").decode())  # a file's name need not be valid Unicode
    scores = page.evaluation.to_json() if page.evaluation else {}
    print(json.dumps({"output": args.output, **scores}) if args.json else f"wrote {args.output}")


def _check(args: argparse.Namespace) -> None:
    inputs = [*args.hyp, *args.trees, *args.log]
    if not inputs:
        raise UserError("nothing to report: give --hyp, --trees or --log")
    for flag in ("ref", "recipes", "teacher", "train", "lexicon"):
        if getattr(args, flag):
            if not args.hyp:
                raise UserError(f"--{flag} needs --hyp")
            inputs.append(getattr(args, flag))
    if os.path.realpath(args.output) in map(os.path.realpath, inputs):
        raise UserError(f"--output {args.output} is one of the inputs")


def _short_names(paths: Sequence[str]) -> list[str]:
    """Paths without the folders that they share: a page is passed on to people with other disks."""
    parts = [Path(path).absolute().parts for path in paths]
    shared = len(os.path.commonprefix([folders[:-1] for folders in parts]))
    return ["/".join(names[shared:]) for names in parts]


def _add_systems(page: Page, systems: Sequence[System], args: argparse.Namespace) -> None:
    preset = args.preset or _guess_preset(systems, args)
    paired = PRESETS[preset].paired
    if args.teacher and not paired:
        raise UserError(f"--teacher needs a reference for each text, which --preset {preset} does not have")
    systems, references = match_references(preset, systems, args.ref)
    rewards = _rewards(args.teacher, systems, references) if args.teacher else {}

    def teacher_reward(system: System) -> Statistic:
        return mean([score.reward for score in rewards[system.path]])

    further = {"teacher_reward": teacher_reward} if rewards else {}
    page.evaluation = evaluate(preset, systems, references, settings_of(args), further)
    page.examples = examples.side_by_side(
        examples.choose_ids(min(len(system.samples) for system in systems), args.examples, args.seed),
        systems,
        references if paired else None,
        read_recipes_for(args.recipes, len(references), references) if args.recipes else None,
        load_lexicon(args.lexicon) if preset == "recipes" else None,
        rewards,
    )


def _guess_preset(systems: Sequence[System], args: argparse.Namespace) -> str:
    if args.recipes or args.teacher or args.lexicon:
        return "recipes"
    if not args.ref and not any(system.has_references for system in systems):
        return "samples"
    pairs = [((s.source or "").split(), (s.reference or "").split()) for s in systems[0].samples]
    if all(not source or TITLE_END in source for source, _ in pairs):
        return "recipes"
    bags = sum(sorted(source) == sorted(reference) for source, reference in pairs)
    return "reordering" if 2 * bags > len(pairs) else "translation"


def _rewards(path: str, systems: Sequence[System], references: Sequence[str]) -> "dict[str, list[TextScore]]":
    from fairseq_coherence.restoring import load_teacher  # here, since it imports torch

    teacher = load_teacher(path)
    return {system.path: teacher.score_sentences(system.texts, references) for system in systems}
