"""`fairseq-coherence teach`"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections import deque
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from fairseq_coherence.cli import audit, prepare_documents
from fairseq_coherence.cli.values import whole_number
from fairseq_coherence.corpora.typed_records import typed_records
from fairseq_coherence.errors import UserError, counted, flag
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.text.sentences import DELIMITERS

CHECKPOINT = "checkpoint_best.pt"
PATIENCE = 3  # validations without a better loss
NEVER = 10**9


class Schedule(NamedTuple):
    """
    Attributes:
        held_out: texts for validation, and as many for the audit
        validate_every: updates, or once an epoch if that is sooner
    """

    flags: str
    batch_size: int
    held_out: int
    validate_every: int


FROM_SCRATCH = Schedule("--dropout 0.2 --lr 4e-3 --warmup-updates 50", 32, held_out=500, validate_every=100)
ADAPTING = Schedule("--lr 3e-4 --warmup-updates 10", 8, held_out=48, validate_every=25)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="your texts; - is standard input")
    parser.add_argument("--save-dir", required=True, metavar="D", help=f"where to write {CHECKPOINT}")
    parser.add_argument(
        "--from",
        dest="start",
        metavar="T",
        help="adapt english, or a teacher that was adapted from it (default: train a small one from scratch)",
    )
    parser.add_argument(
        "--max-update",
        type=whole_number(1),
        metavar="N",
        help="stop after N updates at the latest (default: when validation stops improving)",
    )
    parser.add_argument("--seed", type=whole_number(0), default=1, help="for the held-out texts and training")
    parser.add_argument("--allow-skips", action="store_true", help="go on if most of an input is skipped")
    prepare_documents.add_text_arguments(parser)


def run(args: argparse.Namespace) -> None:
    destination = Path(args.save_dir, CHECKPOINT)
    _check(args, destination)
    schedule = ADAPTING if args.start else FROM_SCRATCH
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".teaching-", dir=destination.parent)
    except OSError as error:
        raise UserError(f"--save-dir {args.save_dir}: {error.strerror}") from None
    with scratch as folder:
        corpus = Path(folder, "corpus")
        prepare_documents.prepare_quietly(
            argparse.Namespace(**vars(args), held_out=schedule.held_out), str(corpus)
        )
        try:
            updates = _train(_fairseq_flags(args, schedule, corpus, folder), args.max_update)
        finally:  # an interrupted run keeps its best teacher so far
            if Path(folder, CHECKPOINT).exists():
                os.replace(Path(folder, CHECKPOINT), destination)
        held_out = _records(corpus, "test")
        if len(held_out) < 2:
            held_out += _records(corpus, "valid")
    _report(args, destination, updates, held_out)


def _check(args: argparse.Namespace, destination: Path) -> None:
    if destination.exists():
        raise UserError(f"{destination} exists: name a new --save-dir, or delete that teacher first")
    if not args.start:
        return
    for name in ("tokenized", "keep_case", "recipe_cleaning"):
        if getattr(args, name):
            raise UserError(f"with --from, texts are read as typed: leave out {flag(name)}")
    if args.delimiters != DELIMITERS:
        raise UserError("with --from, texts are read as typed: leave out --delimiters")

    from fairseq_coherence.teachers.ready import base_models, storing

    # Now, so that downloads show their progress, and a failure comes before the training.
    description = storing.find(args.start).description
    base_models.fetch(base_models.BaseModel(**description), base_models.LANGUAGE_MODEL)


def _records(corpus: Path, split: str) -> list[tuple[str, str | list[str]]]:
    path = corpus / f"{split}.jsonl"
    return list(typed_records(read_lines(path, encoding="utf-8"), path))


def _fairseq_flags(args: argparse.Namespace, schedule: Schedule, corpus: Path, folder: str) -> list[str]:
    texts = sum(1 for _ in read_lines(corpus / "train.jsonl", encoding="utf-8"))
    epoch = math.ceil(texts / schedule.batch_size)
    interval = min(schedule.validate_every, max(epoch, 10))
    flags = f"""
        --task sentence_order --arch order_teacher --criterion sentence_order --order next_step
        --optimizer adam --lr-scheduler inverse_sqrt --clip-norm 1 {schedule.flags}
        --batch-size {schedule.batch_size} --max-update {args.max_update or NEVER} --patience {PATIENCE}
        --save-interval-updates {interval} --validate-interval-updates {interval}
        --validate-interval {NEVER} --save-interval {NEVER}
        --keep-interval-updates 1 --no-epoch-checkpoints --no-last-checkpoints --no-save-optimizer-state
        --seed {args.seed} --distributed-world-size 1 --num-workers 0 --log-format json --log-interval 1
    """
    start = ["--pair-encoder", args.start] if args.start else []
    return [
        str(corpus),
        "--user-dir",
        str(Path(__file__).parents[1]),
        "--save-dir",
        folder,
        *start,
        *flags.split(),
    ]


def _train(flags: list[str], limit: int | None) -> int:
    """Run fairseq-train with a progress bar in place of its log. Returns the number of updates."""
    command = [sys.executable, "-u", "-m", "fairseq_cli.train", *flags]
    last_lines: deque[str] = deque(maxlen=20)
    updates = 0
    with (
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        ) as process,
        tqdm(desc="teaching", total=limit, unit=" updates", leave=False, disable=None) as progress,
    ):
        for line in process.stdout or ():
            last_lines.append(line)
            logged = _logged_values(line)
            updates = int(logged.get("num_updates", updates))
            progress.update(updates - progress.n)
            if "valid_loss" in logged:
                progress.set_postfix_str(f"validation loss {logged['valid_loss']}")
    if process.returncode:
        messages = [line.removeprefix("error: ") for line in last_lines if line.startswith("error: ")]
        raise UserError("".join(messages or ["training failed:\n", *last_lines]).rstrip())
    return updates


def _logged_values(line: str) -> dict[str, Any]:
    _, found, rest = line.partition('| {"epoch"')
    return json.loads('{"epoch"' + rest) if found else {}


def _report(
    args: argparse.Namespace, checkpoint: Path, updates: int, held_out: list[tuple[str, str | list[str]]]
) -> None:
    from fairseq_coherence.teachers.loading import load_teacher

    sources = [source for source, _ in held_out]
    texts = [text for _, text in held_out]
    try:
        rows = audit.audit_rows(load_teacher(checkpoint), texts, sources, args.seed)
    except UserError as error:
        raise UserError(f"{checkpoint} is saved, but has no audit: {error}") from None
    if args.json:
        print(json.dumps({"checkpoint": str(checkpoint), "updates": updates, "audit": rows}))
        return
    trained = counted(updates, "update")
    print(f"{checkpoint}: the best of {trained}. The audit, on {len(texts):,} held-out texts:")
    audit.print_rows(rows)
