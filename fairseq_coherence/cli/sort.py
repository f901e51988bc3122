"""`fairseq-coherence sort`"""

import argparse
from collections.abc import Iterator

from tqdm import tqdm

from fairseq_coherence.cli import teacher_input
from fairseq_coherence.cli.table_output import (
    add_output_argument,
    output_rows,
    print_json_list,
    shows_progress,
)
from fairseq_coherence.errors import UserError
from fairseq_coherence.teachers.limits import MAX_SORTED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    teacher_input.add_file_argument(parser)
    teacher_input.add_teacher_arguments(parser)
    add_output_argument(parser, "each input row with its sorted_sentences")


def run(args: argparse.Namespace) -> None:
    path = teacher_input.file_of(args)
    texts = teacher_input.read_texts(args, path)
    with output_rows(args, path) as add_row:
        teacher = teacher_input.open_teacher(args)
        if teacher.order != "next_step":
            raise UserError(
                f"--teacher {args.teacher} is {teacher.order}, and needs the gold text. "
                "Sorting needs a teacher that was trained with --order next_step."
            )

        def sorted_texts() -> Iterator[list[str]]:
            hidden = not shows_progress(args.json or not args.output)
            for document in tqdm(texts.documents, unit=" texts", leave=False, disable=hidden):
                sentences = teacher_input.typed_sentences_of(teacher, document, args.language)
                if len(sentences) > MAX_SORTED:
                    raise UserError(
                        f"{document.place}: {len(sentences):,} sentences, but the limit is {MAX_SORTED}"
                    )
                ordered = teacher.sort(sentences, document.source)
                add_row(document.row, {"sorted_sentences": ordered})
                yield ordered

        if args.json:
            print_json_list({"sentences": sentences} for sentences in sorted_texts())
            return
        for sentences in sorted_texts():
            if not args.output:
                print("\t".join(map(teacher_input.on_one_line, sentences)), flush=True)
