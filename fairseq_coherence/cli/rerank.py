"""`fairseq-coherence rerank`"""

import argparse
import logging
from collections.abc import Iterable, Iterator

from fairseq_coherence.cli import teacher_input
from fairseq_coherence.cli.table_output import (
    add_output_argument,
    output_rows,
    print_json_list,
    with_progress,
)
from fairseq_coherence.errors import UserError, require_range
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.table_output import Row, Rows, as_json
from fairseq_coherence.scoring.candidates import Ranker, Ranking, candidate_lists, preference_pair
from fairseq_coherence.scoring.texts import InputTexts
from fairseq_coherence.teachers.reranking import OVERLAPS

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=teacher_input.FILE_HELP)
    teacher_input.add_teacher_arguments(parser)
    parser.add_argument(
        "--overlap",
        choices=OVERLAPS,
        help="add each candidate's mean overlap with the others; a teacher then counts only if it is named",
    )
    parser.add_argument(
        "--teacher-weight", type=float, default=1.0, metavar="W", help="multiply the teacher's score by W"
    )
    parser.add_argument(
        "--model-weight", type=float, default=0.0, metavar="W", help="add W times fairseq's H- score"
    )
    parser.add_argument(
        "--pairs",
        action="store_true",
        help="give each source's best and worst text as prompt, chosen and rejected, for TRL's DPOTrainer",
    )
    add_output_argument(parser, "the best row of each source with its scores, or the --pairs")


def run(args: argparse.Namespace) -> None:
    has_teacher = bool(args.teacher or not args.overlap)
    skipped = SkipLog()
    with teacher_input.start_job(args.output) as job:
        texts = teacher_input.text_file(args, args.file).read()
        _check_flags(args, has_teacher, texts)
        lists = candidate_lists(texts)
        if args.pairs and (bare := [each.documents[0] for each in lists if not each.documents[0].source]):
            raise UserError(f"{bare[0].place} has no S- line, and --pairs needs a prompt: give --src")
        with output_rows(args.output if job.leads else None, [args.file, args.src, args.teacher]) as rows:
            judge = teacher_input.open_judge(args, sources_group_rows=True) if has_teacher else None
            ranker = Ranker(judge, args.teacher_weight, args.model_weight, args.overlap)
            rankings = ranker.rank(lists, job, skipped)
            if not job.leads:
                return job.help_with(rankings)
            shown = with_progress(rankings, args.json or not args.output, unit="sources")
            results = _pairs(shown, rows, skipped) if args.pairs else _best_texts(shown, rows, skipped)
            if args.json:
                print_json_list(results)
                return
            for result in results:
                if not args.output:
                    text = as_json(result, ensure_ascii=True) if args.pairs else str(result["text"] or "")
                    print(teacher_input.on_one_line(text), flush=True)


def _check_flags(args: argparse.Namespace, has_teacher: bool, texts: InputTexts) -> None:
    require_range(args, "model_weight", 0)
    require_range(args, "teacher_weight", 0)
    given = {
        "--teacher-weight": args.teacher_weight != 1,
        "--language": args.language,
        "--device": args.device,
        "--src": args.src and texts.samples and not args.pairs,
    }
    for flag, is_given in given.items():
        if is_given and not has_teacher:
            raise UserError(f"{flag} needs --teacher")
    if args.model_weight and texts.samples is None:
        raise UserError(f"--model-weight needs fairseq's H- scores, which {texts.name} does not have")


def _best_texts(rankings: Iterable[Ranking], rows: Rows | None, skipped: SkipLog) -> Iterator[Row]:
    has_chosen = False
    for id, ranking in enumerate(rankings):
        rank, text = ranking.best, None
        if rank is None:
            skipped.add("a source of which no text was judged", ranking.documents[0].place)
        else:
            best, has_chosen = ranking.documents[rank], True
            text = best.running_text
            judged = {"coherence": ranking.coherence[rank]} if ranking.coherence else {}
            if rows:
                rows.add(best.row, {**judged, "rerank_score": float(ranking.totals[rank])}, best.layout)
        yield {"id": id, "rank": rank, "text": text, "scores": ranking.totals.tolist()}
    skipped.report()
    if not has_chosen:
        raise UserError("no text was judged, so none can be chosen")


def _pairs(rankings: Iterable[Ranking], rows: Rows | None, skipped: SkipLog) -> Iterator[Row]:
    sources = paired = 0
    for ranking in rankings:
        sources += 1
        if ranking.pair:
            paired += 1
            chosen, rejected = ranking.pair
            pair = preference_pair(chosen, rejected)
            if rows:
                rows.add(chosen.context, pair, chosen.layout)
            yield {**pair, **chosen.context}
    skipped.report()
    if not paired:
        raise UserError("no source has two candidates whose scores differ, so there are no --pairs")
    if paired < sources:
        logger.warning(
            f"{sources - paired:,} of {sources:,} sources give no pair: one candidate, or all score alike"
        )
