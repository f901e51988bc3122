"""fairseq-coherence report"""

import argparse
import dataclasses
import json
import os
from collections.abc import Sequence

import numpy as np

from fairseq_coherence.cli import teacher_input
from fairseq_coherence.cli.evaluation_input import (
    add_scoring_arguments,
    add_system_arguments,
    settings_of,
)
from fairseq_coherence.cli.table_output import with_progress
from fairseq_coherence.cli.values import whole_number
from fairseq_coherence.errors import UserError, flag
from fairseq_coherence.evaluation.comparison import PRESETS, Evaluation, evaluate, match_references
from fairseq_coherence.evaluation.orders import measure_orders
from fairseq_coherence.evaluation.presets.base import EvaluationSettings
from fairseq_coherence.evaluation.systems import (
    System,
    check_same_inputs,
    read_recipes_for,
    read_systems,
    with_sources,
)
from fairseq_coherence.evaluation.text_kinds import are_recipes, guess_preset
from fairseq_coherence.files.atomic import atomic_file, refuse_overwriting
from fairseq_coherence.files.sources import display_name
from fairseq_coherence.metrics.statistics import Statistic, mean
from fairseq_coherence.recipes.lexicon import load_lexicon
from fairseq_coherence.report import answers, examples, picking
from fairseq_coherence.report.flags import compare_flags
from fairseq_coherence.report.logs import read_run
from fairseq_coherence.report.names import file_names
from fairseq_coherence.report.page import Page
from fairseq_coherence.report.shading import Shader
from fairseq_coherence.report.training import overlay
from fairseq_coherence.scoring.job import Job
from fairseq_coherence.scoring.texts import read_sources
from fairseq_coherence.teachers.scores import TextScore


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help=f"in place of --hyp: {teacher_input.FILE_HELP}")
    teacher_input.add_teacher_arguments(parser, default="english for FILE, and none for --hyp")
    teacher_input.add_comparing_arguments(parser)
    add_system_arguments(parser, required=False)
    add("--output", required=True, metavar="PAGE", help="the HTML file to write")
    add("--trees", action="extend", nargs="+", metavar="F", help="output decoded with --print-alignment")
    add("--log", action="extend", nargs="+", metavar="L", help="what fairseq-train printed; one for each run")
    add("--examples", type=whole_number(0), default=12, metavar="N", help="texts and trees to show (12)")
    choice = parser.add_mutually_exclusive_group().add_argument
    choice(
        "--pick",
        choices=list(picking.PICKS),
        help="which examples: random ones (the default), the last system's best or worst, "
        "or its greatest gains or losses against the first",
    )
    choice("--id", type=whole_number(0), action="extend", nargs="+", metavar="N", help="show these samples")
    choice("--find", metavar="TEXT", help="show the samples whose title or source holds this text")
    add("--by", metavar="SCORE", help="the score for --pick (the teacher's reward, or else one of overlap)")
    add("--title", default="fairseq-coherence report", help="of the page")
    add("--preset", choices=list(PRESETS), help="which scores (by default, found from the first --hyp)")
    add_scoring_arguments(parser)
    parser.set_defaults(hyp=[], trees=[], log=[])


def run(args: argparse.Namespace) -> None:
    _check(args)
    with teacher_input.start_job(args.output) if args.file else Job() as job:
        page = Page(args.title)
        _add_runs(page, args)
        if args.file:
            _add_answers(page, job, args)
        if not job.leads:
            return
        html = page.render()
        with atomic_file(args.output) as file:
            file.write(html.encode(errors="replace").decode())  # a file's name need not be valid Unicode
    scored = page.comparison or page.evaluation
    scores = scored.to_json() if scored else {}
    print(json.dumps({"output": args.output, **scores}) if args.json else f"wrote {args.output}")


def _add_runs(page: Page, args: argparse.Namespace) -> None:
    """What fairseq wrote: --log, --hyp and --trees."""
    if args.log:
        _add_training(page, args.log)
    systems = read_systems(args.hyp, args.name or _short_names(args.hyp))
    references = _add_systems(page, systems, args) if systems else None
    if args.trees:
        _add_trees(page, read_systems(args.trees, _short_names(args.trees)), args.id, None, args)
    else:
        shown = [example.id for example in page.examples]
        _add_trees(page, list(filter(examples.has_trees, systems)), shown, references, args)


def _check(args: argparse.Namespace) -> None:
    if not (args.file or args.hyp or args.trees or args.log):
        raise UserError("nothing to report: give a FILE of texts, --hyp, --trees or --log")
    if args.file and args.hyp:
        raise UserError("give a FILE of texts or --hyp, not both")
    needs_file = dict.fromkeys(("format", "source_field", "system_field", "pair_field"))
    needs_file |= {"text_field": [], "strict": False}
    needs_hyp = dict.fromkeys(("name", "preset", "by")) | dataclasses.asdict(
        EvaluationSettings(seed=args.seed)
    )
    needs_either = dict.fromkeys(("ref", "src", "teacher", "find", "device"))
    needs_either |= {name: needs_hyp.pop(name) for name in ("language", "resamples")}
    for defaults, is_given, needed in (
        (needs_file, args.file, "a FILE of texts"),
        (needs_hyp, args.hyp, "--hyp"),
        (needs_either, args.file or args.hyp, "--hyp, or a FILE of texts"),
    ):
        for name, default in defaults.items():
            if not is_given and getattr(args, name) != default:
                raise UserError(f"{flag(name)} needs {needed}")
    if args.hyp and args.device and not args.teacher:
        raise UserError("--device needs --teacher")
    if args.id and not (args.file or args.hyp or args.trees):
        raise UserError("--id needs --hyp, --trees or a FILE of texts")
    compares = args.pick in ("gains", "losses")
    if args.pick in (None, "random"):
        if args.by:
            raise UserError("--by needs --pick best, worst, gains or losses")
    elif args.file:
        if compares and not args.system_field:
            raise UserError(f"--pick {args.pick} needs --system-field")
    elif len(args.hyp) < (2 if compares else 1):
        raise UserError(f"--pick {args.pick} needs {'another' if args.hyp else 'a'} --hyp")
    others = [args.file, args.ref, args.src, args.recipes, args.teacher, args.train, args.lexicon]
    refuse_overwriting([*args.hyp, *args.trees, *args.log, *others], [args.output])


def _add_answers(page: Page, job: Job, args: argparse.Namespace) -> None:
    texts, summary = teacher_input.texts_to_compare(
        args, os.path.basename(display_name(args.file).rstrip(os.sep))
    )
    judge, texts = teacher_input.judge_for(args, texts)
    questions = answers.by_question(with_progress(judge.score(texts.documents, job), False), summary)
    if not job.leads:
        return
    summary.warn()
    page.comparison = summary.compare(judge.signature, judge.kinds, args.resamples, args.seed)
    names = list(summary.systems)
    if max(args.id or [0]) >= len(questions):
        raise UserError(f"--id {max(args.id)}: the ids of {texts.name} end at {len(questions) - 1}")
    ids = _named_ids(page, list(map(answers.source_of, questions)), args)
    if ids is None:
        values = [answers.mean_rewards(questions, name) for name in names]
        ids = _ranked_ids(page, "coherence", values, names, args)
    page.questions = [answers.shown_question(id, questions[id], names, judge) for id in ids]


def _short_names(paths: Sequence[str]) -> list[str]:
    return file_names([os.path.abspath(path) for path in paths])


def _add_training(page: Page, paths: Sequence[str]) -> None:
    runs = dict(zip(_short_names(paths), map(read_run, paths), strict=True))
    page.charts.append((", ".join(runs), overlay({name: run.curves for name, run in runs.items()})))
    if len(runs) > 1:
        page.flags = compare_flags({name: run.flags for name, run in runs.items()})


def _add_trees(
    page: Page,
    systems: Sequence[System],
    ids: list[int] | None,
    references: Sequence[str] | None,
    args: argparse.Namespace,
) -> None:
    for system in systems:
        _check_ids(ids or (), system)
        page.trees.append(
            (system.name, examples.grown_trees(system, args.examples, args.seed, ids, references))
        )
        if examples.trees_fit_words(system):
            page.orders.append((system.name, measure_orders(system)))


def _add_systems(page: Page, systems: Sequence[System], args: argparse.Namespace) -> list[str] | None:
    """Returns each sample's reference, if the samples have their own."""
    preset, systems, pool = _line_up(systems, args)
    references = pool if PRESETS[preset].paired else None
    recipes = None
    if args.recipes:
        check_same_inputs(systems)
        recipes = read_recipes_for(args.recipes, len(systems[0].samples), references or ())
    shader, rewards = None, {}
    if args.teacher:
        from fairseq_coherence.scoring.judge import load_judge  # here, since it imports torch

        if any(any(system.sources) for system in systems):
            check_same_inputs(systems)
        judge = load_judge(args.teacher, args.device)
        shader = Shader(judge, systems, references, recipes)
        rewards = {
            each.path: shader.score(each.path, each.texts, range(len(each.samples))) for each in systems
        }

    further = {"teacher_reward": lambda system: _mean_reward(system.path, rewards)} if rewards else {}
    page.evaluation = evaluate(preset, systems, pool, _settings(args, preset), further)
    if rewards:
        teacher = judge.signature.rpartition("|version:")[0]
        page.evaluation = dataclasses.replace(
            page.evaluation, signature=f"{teacher}|{page.evaluation.signature}"
        )
    cooking = preset == "recipes" or (references is None and (bool(recipes) or are_recipes(systems)))
    titles = [
        examples.describe_input(id, systems, recipes, cooking)[0]
        for id in range(min(len(system.samples) for system in systems))
    ]
    ids, values = _choose(page, page.evaluation, systems, titles, args)
    gold_rewards = (
        dict(zip(ids, shader.score("the references", references, ids), strict=True))
        if shader and references
        else None
    )
    lexicon = load_lexicon(args.lexicon) if preset == "recipes" else None
    page.examples = examples.side_by_side(
        ids, systems, references, recipes, lexicon, rewards, gold_rewards, values, cooking
    )
    return references


def _mean_reward(path: str, rewards: dict[str, list[TextScore]]) -> Statistic:
    """Over the samples that were judged in every system, so that the systems stay paired."""
    own = rewards[path]
    partners = [scores for scores in rewards.values() if len(scores) == len(own)]
    is_judged = [not any(score.not_judged for score in scores) for scores in zip(*partners, strict=True)]
    return mean(np.nan_to_num([score.reward for score in own]), counted=is_judged)


def _line_up(systems: Sequence[System], args: argparse.Namespace) -> tuple[str, list[System], list[str]]:
    """The preset, the systems with their sources, and the references."""
    preset = args.preset
    if preset is None and not args.ref and not any(system.has_references for system in systems):
        preset = "samples"
    elif preset is None and (args.recipes or args.lexicon):
        preset = "recipes"
    systems, references = match_references(preset or "documents", systems, args.ref)
    if args.src:
        systems = with_sources(systems, read_sources(args.src, len(systems[0].samples), systems[0].path))
    if preset is None:
        preset = guess_preset(systems, references)
        if args.teacher and preset in ("translation", "reordering"):
            preset = "documents"
    return preset, systems, references


def _settings(args: argparse.Namespace, preset: str) -> EvaluationSettings:
    settings = settings_of(args)
    if preset != "recipes":  # the page still takes its titles from --recipes
        settings = dataclasses.replace(settings, recipes=None)
    if preset == "samples" and args.teacher and not (args.preset or args.only or args.train):
        settings = dataclasses.replace(settings, only=("unique", "mean_length"))
    return settings


def _choose(
    page: Page, evaluation: Evaluation, systems: Sequence[System], titles: list[str], args: argparse.Namespace
) -> tuple[list[int], list[list[float]] | None]:
    """The ids to show and, if a score chose them, its values: (systems, samples). Notes how on the page."""
    for system in systems:
        _check_ids(args.id or (), system)
    if (ids := _named_ids(page, titles, args)) is not None:
        return ids, None
    score = page.ranked_by = picking.ranking_score(evaluation, args.by)
    values = [statistics[score].segment_values for statistics in evaluation.statistics]
    if any(len(row) != len(titles) for row in values):
        raise UserError(f"--pick {args.pick} by {score} needs one text for each sample, in every --hyp")
    return _ranked_ids(page, score, values, [system.name for system in systems], args), values


def _named_ids(page: Page, titles: list[str], args: argparse.Namespace) -> list[int] | None:
    """The ids to show, or None if a score is to choose them."""
    if args.id:
        page.picked = "Chosen by id."
        return list(dict.fromkeys(args.id))
    if args.find is not None:
        page.picked = f"Those that have “{args.find}” in their source."
        return picking.found_ids(args.find, titles)[: args.examples]
    if args.pick in (None, "random"):
        return picking.choose_ids(len(titles), args.examples, args.seed)
    return None


def _ranked_ids(
    page: Page, score: str, values: list[list[float]], names: list[str], args: argparse.Namespace
) -> list[int]:
    page.picked = picking.PICKS[args.pick].format(first=names[0], last=names[-1], score=score)
    return picking.ranked_ids(args.pick, score, values, args.examples)


def _check_ids(ids: Sequence[int], system: System) -> None:
    if max(ids, default=0) >= len(system.samples):
        raise UserError(f"--id {max(ids)}: the ids of {system.path} end at {len(system.samples) - 1}")
