"""Turn a stream of cleaned examples into a corpus, holding only their hashes in memory."""

import hashlib
import json
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from fairseq_coherence.data import corpus
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog

MAX_HELD_OUT = 1000
HELD_OUT_SHARE = 0.05


@dataclass
class Example:
    source: list[str] | None
    target: list[str]
    identity: str  # examples with the same identity are duplicates
    record: Mapping[str, object]  # the text as written, for SPLIT.jsonl


@dataclass
class Settings:
    max_words: int | None = None
    vocab_size: int | None = None
    seed: int = 1
    reserved_source: Sequence[str] = ()
    reserved_target: Sequence[str] = ()


def binarised_prefix(folder: str | Path, split: str, side: str) -> Path:
    """Named as fairseq-preprocess would with `-s source -t target`."""
    return Path(folder, f"{split}.source-target.{side}")


def write_corpus(
    folder: Path, streams: Mapping[str, Iterable[Example]], settings: Settings, skipped: SkipLog
) -> dict[str, int]:
    """Fill `folder`, and count what went into it. A split with no stream is drawn from the training one."""
    seen: set[bytes] = set()
    counts = {}
    # Held-out examples come first, so that it is their copies in the training data that are dropped.
    for split in [split for split in ("test", "valid", "train") if split in streams]:
        counts[split] = _spool(_kept(streams[split], settings, seen, skipped), folder / f"{split}.spool")
        if not counts[split]:
            flag = "the input" if split == "train" else f"--{split}"
            reasons = ", ".join(f"{count} {reason}" for reason, count in skipped.counts.items())
            raise UserError(f"{flag} leaves the {split} split empty" + (reasons and f" (skipped: {reasons})"))
    counts = _hold_out(folder, counts, settings.seed)

    words = {"source": Counter[str](), "target": Counter[str]()}
    for source, target, _ in _read_spool(folder / "train.spool"):
        words["source"].update(source.split())
        words["target"].update(target.split())
    for side, reserved in (("source", settings.reserved_source), ("target", settings.reserved_target)):
        if not words[side]:
            continue
        dictionary = corpus.build_dictionary(words[side], settings.vocab_size, reserved)
        dictionary.save(str(folder / f"dict.{side}.txt"))
        counts[f"{side}_vocabulary"] = len(dictionary)
        for split in corpus.SPLITS:
            texts = (row[side == "target"].split() for row in _read_spool(folder / f"{split}.spool"))
            progress = tqdm(texts, f"{split} {side}", counts[split], leave=False, disable=None)
            corpus.binarise(progress, dictionary, binarised_prefix(folder, split, side))
    for split in corpus.SPLITS:
        _write_texts(folder, split)
    return counts


def _kept(
    examples: Iterable[Example], settings: Settings, seen: set[bytes], skipped: SkipLog
) -> Iterator[Example]:
    for example in examples:
        digest = hashlib.blake2b(example.identity.encode(), digest_size=12).digest()
        if not example.target:
            skipped.add("no text", fault=False)
        elif settings.max_words and len(example.target) > settings.max_words:
            skipped.add(f"longer than --max-words {settings.max_words}", fault=False)
        elif digest in seen:
            skipped.add("duplicate", fault=False)
        else:
            seen.add(digest)
            yield example


def _spool(examples: Iterable[Example], path: Path) -> int:
    count = 0
    with open(path, "w", encoding="utf-8", errors="backslashreplace", newline="\n") as spool:
        for example in examples:
            record = json.dumps(example.record, ensure_ascii=False)
            spool.write(f"{' '.join(example.source or ())}\t{' '.join(example.target)}\t{record}\n")
            count += 1
    return count


def _read_spool(path: Path) -> Iterator[list[str]]:
    with open(path, encoding="utf-8", newline="\n") as spool:
        for line in spool:
            yield line.split("\t")


def _hold_out(folder: Path, counts: dict[str, int], seed: int) -> dict[str, int]:
    missing = [split for split in corpus.SPLITS if split not in counts]
    if not missing:
        return counts
    total = counts["train"]
    size = max(1, min(MAX_HELD_OUT, round(total * HELD_OUT_SHARE)))
    if total <= size * len(missing):
        raise UserError(f"{total} usable examples are too few to split: give more, or --valid and --test")
    drawn = random.Random(seed).sample(range(total), size * len(missing))
    split_of = {number: missing[rank // size] for rank, number in enumerate(drawn)}
    everything = (folder / "train.spool").rename(folder / "all.spool")
    with ExitStack() as stack:
        spools = {
            split: stack.enter_context(open(folder / f"{split}.spool", "wb")) for split in ["train", *missing]
        }
        for number, line in enumerate(stack.enter_context(open(everything, "rb"))):
            spools[split_of.get(number, "train")].write(line)
    everything.unlink()
    return {**counts, "train": total - len(drawn), **dict.fromkeys(missing, size)}


def _write_texts(folder: Path, split: str) -> None:
    """Write SPLIT.ref and SPLIT.jsonl in the order of the sample ids."""
    with (
        open(folder / f"{split}.ref", "w", encoding="utf-8", newline="\n") as references,
        open(folder / f"{split}.jsonl", "w", encoding="utf-8", newline="\n") as records,
    ):
        for _, target, record in _read_spool(folder / f"{split}.spool"):
            references.write(target + "\n")
            records.write(record)
    (folder / f"{split}.spool").unlink()
