"""`fairseq-coherence teach`"""

import argparse
import contextlib
import json
import logging
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from filelock import FileLock, Timeout
from tqdm import tqdm

from fairseq_coherence.cli import audit, prepare_documents
from fairseq_coherence.cli.values import add_device_argument, whole_number
from fairseq_coherence.corpora.typed_records import typed_records
from fairseq_coherence.errors import UserError, counted, flag
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.text.sentences import DELIMITERS

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

CHECKPOINT = "checkpoint_best.pt"
PATIENCE = 3  # validations without a better loss
NEVER = 10**9


class Regimen(NamedTuple):
    """
    Attributes:
        held_out: texts for validation, and as many for the audit
        validate_every: updates, or once an epoch if that is sooner
    """

    flags: str
    batch_size: int
    held_out: int
    validate_every: int


FROM_SCRATCH = Regimen("--dropout 0.2 --lr 4e-3 --warmup-updates 50", 32, held_out=500, validate_every=100)
ADAPTING = Regimen("--lr 3e-4 --warmup-updates 10", 8, held_out=48, validate_every=25)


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
    add_device_argument(parser)
    parser.add_argument("--allow-skips", action="store_true", help="go on if most of an input is skipped")
    prepare_documents.add_text_arguments(parser)


def run(args: argparse.Namespace) -> None:
    destination = Path(args.save_dir, CHECKPOINT)
    _refuse_replacing(destination)
    _check_start(args)
    from fairseq_coherence.devices import choose_device  # it imports torch

    device = choose_device(args.device)
    if device.type not in ("cpu", "cuda"):
        raise UserError(f"--device {args.device}: fairseq trains only on cpu or cuda")
    schedule = ADAPTING if args.start else FROM_SCRATCH
    with _scratch_folder(destination) as folder, _advising_if_stopped(destination, bool(args.start)):
        corpus = Path(folder, "corpus")
        prepare_documents.prepare_quietly(
            argparse.Namespace(**vars(args), held_out=schedule.held_out), str(corpus)
        )
        flags = _fairseq_flags(args, schedule, corpus, folder)
        updates = _train(flags, device, args.max_update, Path(folder, CHECKPOINT), destination)
        held_out = _records(corpus, "test")
        if len(held_out) < 2:
            held_out += _records(corpus, "valid")
    _report(destination, updates, _audit(destination, device, held_out, args.seed), len(held_out), args.json)


def _refuse_replacing(destination: Path) -> None:
    if destination.exists():
        raise UserError(
            f"{destination} exists: name a new --save-dir, or delete that teacher first. Even if its run was "
            "stopped, it is ready for use. If it was adapted, name it in --from to train it further"
        )


@contextlib.contextmanager
def _advising_if_stopped(destination: Path, is_adapted: bool) -> Iterator[None]:
    """After Ctrl-C or SIGTERM, say what is left and how to go on."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        kept = f"stopped. The best teacher so far is {destination}, and is ready for use"
        if not destination.exists():
            logger.warning("stopped before the first validation, so there is no teacher: run this again")
        elif is_adapted:
            logger.warning(f"{kept}. To train it further, name it in --from, with a new --save-dir")
        else:
            logger.warning(f"{kept}. For a whole run, which starts afresh, name a new --save-dir")
        raise


@contextlib.contextmanager
def _scratch_folder(destination: Path) -> Iterator[str]:
    """A hidden folder beside `destination`, while no other run may write there."""
    save_dir = destination.parent
    lock = FileLock(save_dir / ".teaching.lock", timeout=0)
    with contextlib.ExitStack() as stack:
        try:
            save_dir.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock)
            stack.callback(Path(lock.lock_file).unlink, missing_ok=True)
            _refuse_replacing(destination)  # another run may have ended meanwhile
            for abandoned in save_dir.glob(".teaching-*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=".teaching-", dir=save_dir))
        except Timeout:
            raise UserError(f"another run is teaching into {save_dir}: name a new --save-dir") from None
        except OSError as error:
            raise UserError(f"--save-dir {save_dir}: {error.strerror}") from None
        yield folder


def _check_start(args: argparse.Namespace) -> None:
    if not args.start:
        return
    for name in ("tokenized", "keep_case", "recipe_cleaning"):
        if getattr(args, name):
            raise UserError(f"with --from, texts are read as typed: leave out {flag(name)}")
    if args.delimiters != DELIMITERS:
        raise UserError("with --from, texts are read as typed: leave out --delimiters")

    from fairseq_coherence.teachers.ready import building, storing

    # Now, so that downloads show their progress, and a failure comes before the training.
    building.fetch_all(storing.find(args.start))


def _records(corpus: Path, split: str) -> list[tuple[str, str | list[str]]]:
    path = corpus / f"{split}.jsonl"
    return list(typed_records(read_lines(path, encoding="utf-8"), path))


def _fairseq_flags(args: argparse.Namespace, schedule: Regimen, corpus: Path, folder: str) -> list[str]:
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


def _train(flags: list[str], device: "torch.device", limit: int | None, best: Path, destination: Path) -> int:
    """Run fairseq-train with a progress bar in place of its log. Returns the number of updates.

    Each `best` checkpoint moves to `destination` at once, so that even a killed run leaves its teacher.
    """

    def keep_best() -> None:
        with contextlib.suppress(FileNotFoundError):
            os.replace(best, destination)

    command = [sys.executable, "-u", "-m", "fairseq_cli.train", *flags]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": _only_visible(device)}
    last_lines: deque[str] = deque(maxlen=20)
    updates = 0
    with (
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", env=environment
        ) as process,
        tqdm(desc="teaching", total=limit, unit=" updates", leave=False, disable=None) as progress,
    ):
        try:
            for line in process.stdout or ():
                keep_best()
                last_lines.append(line)
                logged = _logged_values(line)
                updates = int(logged.get("num_updates", updates))
                progress.update(updates - progress.n)
                if "valid_loss" in logged:
                    progress.set_postfix_str(f"validation loss {logged['valid_loss']}")
            process.wait()
        finally:
            process.kill()
            process.wait()
            keep_best()
    if process.returncode:
        messages = [line.removeprefix("error: ") for line in last_lines if line.startswith("error: ")]
        raise UserError("".join(messages or ["training failed:\n", *last_lines]).rstrip())
    return updates


def _only_visible(device: "torch.device") -> str:
    """fairseq takes the first GPU that it sees, and the CPU if it sees none."""
    if device.type == "cpu":
        return ""
    visible, index = os.environ.get("CUDA_VISIBLE_DEVICES"), device.index or 0
    return visible.split(",")[index] if visible else str(index)


def _logged_values(line: str) -> dict[str, Any]:
    _, found, rest = line.partition('| {"epoch"')
    return json.loads('{"epoch"' + rest) if found else {}


def _audit(
    checkpoint: Path, device: "torch.device", held_out: list[tuple[str, str | list[str]]], seed: int
) -> audit.Rows:
    from fairseq_coherence.teachers.loading import load_teacher

    sources = [source for source, _ in held_out]
    texts = [text for _, text in held_out]
    try:
        return audit.audit_rows(load_teacher(checkpoint).to(device), texts, sources, seed)
    except UserError as error:
        raise UserError(f"{checkpoint} is saved, but has no audit: {error}") from None


def _report(checkpoint: Path, updates: int, rows: audit.Rows, texts: int, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"checkpoint": str(checkpoint), "updates": updates, "audit": rows}))
        return
    print(f"{checkpoint}: the best of {counted(updates, 'update')}. The audit, on {texts:,} held-out texts:")
    audit.print_rows(rows)
