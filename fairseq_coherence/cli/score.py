"""`fairseq-coherence score`"""

import argparse
import itertools
import json
import logging
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from fairseq_coherence.cli import teacher_input
from fairseq_coherence.cli.table_output import (
    add_output_argument,
    output_rows,
    print_json_list,
    shows_progress,
)
from fairseq_coherence.cli.teacher_input import Texts
from fairseq_coherence.corpora.documents import Document
from fairseq_coherence.errors import UserError, counted
from fairseq_coherence.evaluation.generate_output import (
    Sample,
    ScoredText,
    line_up,
    own_references,
    read_references,
)
from fairseq_coherence.teachers.scores import TextScore

logger = logging.getLogger(__name__)

TEXTS_AT_ONCE = 64

Scored = Iterator[tuple[Document, TextScore]]


@dataclass
class Tally:
    texts: int = 0
    total: float = 0.0
    empty: int = 0
    empty_total: float = 0.0
    first_empty: str = ""
    single: int = 0  # texts of one sentence, under a next-step teacher
    first_single: str = ""

    def add(self, document: Document, score: TextScore) -> None:
        self.texts += 1
        self.total += score.reward
        if not score.sentences:
            self.empty += 1
            self.empty_total += score.reward
            self.first_empty = self.first_empty or document.place
        elif len(score.sentences) == 1 and score.end is not None:
            self.single += 1
            self.first_single = self.first_single or document.place


def add_arguments(parser: argparse.ArgumentParser) -> None:
    teacher_input.add_file_argument(parser)
    teacher_input.add_teacher_arguments(parser)
    parser.add_argument(
        "--ref",
        metavar="R",
        help="for an absolute or relative teacher: one reference a line (default: the T- lines of FILE)",
    )
    add_output_argument(parser, "each input row with its coherence, weakest_sentence and weakest_score")
    parser.add_argument("--summary", action="store_true", help="print the mean reward alone")


def run(args: argparse.Namespace) -> None:
    path = teacher_input.file_of(args)
    texts = teacher_input.read_texts(args, path, by_line=bool(args.ref))
    prints_each_text = not args.summary and (args.json or not args.output)
    tally = Tally()
    with output_rows(args, path) as add_row:
        teacher = teacher_input.open_teacher(args)
        scorer = _by_next_step if teacher.order == "next_step" else _against_references

        def scores() -> Iterator[TextScore]:
            hidden = not shows_progress(prints_each_text)
            for document, score in tqdm(
                scorer(teacher, texts, args), unit=" texts", leave=False, disable=hidden
            ):
                tally.add(document, score)
                if args.output:
                    add_row(document.row, _columns(teacher, document, score, args.language))
                yield score

        if prints_each_text and args.json:
            print_json_list(map(_as_json, scores()))
        else:
            for number, score in enumerate(scores()):
                if prints_each_text:
                    _print_text(number, score)
    _print_summary(tally, texts.name, args)


def _batches(items: Iterable[Any]) -> Iterator[list[Any]]:
    items = iter(items)
    while batch := list(itertools.islice(items, TEXTS_AT_ONCE)):
        yield batch
        sys.stdout.flush()


def _by_next_step(teacher: Any, texts: Texts, args: argparse.Namespace) -> Scored:
    if args.ref:
        name = args.teacher or teacher_input.DEFAULT_TEACHER
        raise UserError(f"{name} is a next_step teacher, which reads no reference: leave out --ref")
    for batch in _batches(texts.documents):
        sentences = [teacher_input.sentences_of(teacher, document, args.language) for document in batch]
        sources = [document.source for document in batch]
        yield from zip(batch, teacher.score_sentences(sentences, sources), strict=True)


def _against_references(teacher: Any, texts: Texts, args: argparse.Namespace) -> Scored:
    documents = list(texts.documents)
    written = map(teacher_input.running_text, documents)
    samples = texts.samples or [
        Sample(id, hypotheses=[ScoredText(text, text)]) for id, text in enumerate(written)
    ]
    references = read_references(args.ref) if args.ref else own_references(samples, texts.name)
    _, references = line_up(samples, references, texts.name, args.ref or texts.name)
    for batch in _batches(zip(documents, references, strict=False)):
        hypotheses = [teacher_input.running_text(document) for document, _ in batch]
        scores = teacher.score_sentences(hypotheses, [reference for _, reference in batch])
        yield from zip((document for document, _ in batch), scores, strict=True)


def _weakest(score: TextScore) -> int | None:
    """The place of the first sentence with the lowest reward."""
    rewards = [reward for _, reward in score.sentences]
    return rewards.index(min(rewards)) if rewards else None


def _columns(teacher: Any, document: Document, score: TextScore, language: str | None) -> dict[str, Any]:
    sentence = reward = None
    if (place := _weakest(score)) is not None:
        sentence, reward = score.sentences[place]
        if teacher.order == "next_step":
            typed = teacher_input.typed_sentences_of(teacher, document, language)
            sentence = typed[place] if len(typed) == len(score.sentences) else sentence
    return {"coherence": score.reward, "weakest_sentence": sentence, "weakest_score": reward}


def _print_text(number: int, score: TextScore) -> None:
    print(f"{score.reward:+.3f}  text {number}")
    weakest = _weakest(score) if len({reward for _, reward in score.sentences}) > 1 else None
    for place, (sentence, reward) in enumerate(score.sentences):
        print(f"    {reward:+.3f}  {teacher_input.on_one_line(sentence)}{'  <- lowest' * (place == weakest)}")
    if score.end is not None:
        print(f"    {score.end:+.3f}  (end)")


def _warn_of_hollow_texts(tally: Tally) -> None:
    """They stay in the mean, or a system would gain by not answering."""
    if tally.empty:
        message = (
            f"{tally.empty:,} of {tally.texts:,} texts have no sentence to judge, and count in the mean as "
            f"empty texts (first: {tally.first_empty})"
        )
        if others := tally.texts - tally.empty:
            message += f". The mean of the others is {(tally.total - tally.empty_total) / others:+.3f}"
        logger.warning(message)
    if tally.single:
        message = (
            f"{tally.single:,} of {tally.texts:,} texts are one sentence, which has no order to judge, and "
            f"get the lowest score (first: {tally.first_single})"
        )
        if 2 * tally.single > tally.texts:
            message += ". If the file is one text with a sentence a line, pass --format whole"
        logger.warning(message)


def _print_summary(tally: Tally, name: str, args: argparse.Namespace) -> None:
    _warn_of_hollow_texts(tally)
    mean = tally.total / tally.texts
    if not args.json:
        print(f"{mean:+.3f}  mean reward of {counted(tally.texts, 'text')} in {name}")
    elif args.summary:
        print(json.dumps({"reward": mean, "texts": tally.texts}))


def _as_json(score: TextScore) -> dict[str, Any]:
    sentences = [{"text": text, "reward": reward} for text, reward in score.sentences]
    end = {} if score.end is None else {"end": score.end}
    return {"reward": score.reward, "sentences": sentences, **end}
