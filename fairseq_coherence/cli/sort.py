"""`fairseq-coherence sort`"""

import argparse
from collections.abc import Iterator

from fairseq_coherence.cli import teacher_input
from fairseq_coherence.cli.table_output import (
    add_output_argument,
    output_rows,
    print_json_list,
    with_progress,
)
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.teachers.limits import MAX_SORTED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=teacher_input.FILE_HELP)
    teacher_input.add_teacher_arguments(parser)
    add_output_argument(parser, "each input row with its sorted_sentences")


def run(args: argparse.Namespace) -> None:
    skipped = SkipLog(args.strict)
    inputs = [args.file, args.src, args.teacher]
    with teacher_input.start_job(args.output) as job:
        texts = teacher_input.text_file(args, args.file).read()
        with output_rows(args.output if job.leads else None, inputs, {"sorted_sentences": [""]}) as rows:
            results = teacher_input.open_judge(args).sort(texts.documents, job)
            if not job.leads:
                return job.help_with(results)

            def sorted_texts() -> Iterator[list[str] | None]:
                has_sorted = False
                for document, sentences in with_progress(results, args.json or not args.output):
                    if sentences is None:
                        skipped.add(f"over the limit of {MAX_SORTED} sentences", document.place)
                    if rows:
                        rows.add(document.row, {"sorted_sentences": sentences}, document.layout)
                    has_sorted = has_sorted or sentences is not None
                    yield sentences
                if not has_sorted:
                    raise UserError(f"nothing was sorted: {skipped.summaries()[0]}")

            if args.json:
                print_json_list({"sentences": sentences} for sentences in sorted_texts())
            else:
                for sentences in sorted_texts():
                    if not args.output:
                        print("\t".join(map(teacher_input.on_one_line, sentences or ())), flush=True)
    skipped.report()
