"""Make training, validation and test sets that share no example."""

import hashlib
import random
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from fairseq_coherence.corpora import losses
from fairseq_coherence.corpora.settings import CorpusExample, CorpusSettings
from fairseq_coherence.corpora.spools import Spooled, read_spool, spool_path, write_spool
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog

HELD_OUT_SHARE = 0.05

Item = TypeVar("Item", bound=Hashable)


def spool_splits(
    folder: Path, streams: Mapping[str, Iterable[CorpusExample]], settings: CorpusSettings, skipped: SkipLog
) -> dict[str, int]:
    """Write each split's spool, and count it. A split with no stream is drawn from the training one."""
    seen: set[bytes] = set()
    digests: dict[str, list[bytes]] = {}
    held_out_skips = Counter[str]()
    # Held-out examples come first, so that it is their copies in the training data that are dropped.
    for split in [split for split in ("test", "valid", "train") if split in streams]:
        kept = digests[split] = []
        rows = _usable_rows(streams[split], settings, seen, kept, skipped)
        write_spool(folder, "pool" if split == "train" else split, rows)
        name = "the input" if split == "train" else f"--{split}"
        if not kept:
            raise _empty_split(name, split, settings, skipped)
        if not settings.allow_skips:
            losses.refuse_losing_most(name, len(kept), skipped.counts - held_out_skips, skipped)
        held_out_skips = skipped.counts.copy()

    pool = digests.pop("train")
    given = {digest for members in digests.values() for digest in members}
    missing = [split for split in ("valid", "test") if split not in digests]
    chosen = choose_rows(pool, given, missing, settings, skipped)
    _deal_out(folder, chosen)
    counts = {split: len(members) for split, members in digests.items()}
    return counts | {split: len(rows) for split, rows in chosen.items()}


def choose_rows(
    pool: Sequence[Hashable],
    given: Collection[Hashable],
    missing: Sequence[str],
    settings: CorpusSettings,
    skipped: SkipLog,
) -> dict[str, list[int]]:
    """The positions in `pool` of the training set, and of each `missing` set.

    A drawn set has `settings.held_out` distinct examples, or 5% of a pool that is too small for that.

    Args:
        pool: each example's identity
        given: the identities in the held-out sets that the user gave
    """
    first_rows: dict[Hashable, int] = {}
    for row, identity in enumerate(pool):
        if identity not in given:
            first_rows.setdefault(identity, row)
    drawn = _draw(list(first_rows.values()), missing, settings) if missing else {}
    taken = {row for rows in drawn.values() for row in rows}
    held_out = set() if settings.keep_duplicates else {*given, *(pool[row] for row in taken)}
    train = []
    for row, identity in enumerate(pool):
        if row in taken:
            continue
        if identity in held_out:
            skipped.add(losses.HELD_OUT_COPY, fault=False)
        else:
            train.append(row)
    if not train:
        raise _empty_split("the input", "train", settings, skipped)
    return {"train": train, **drawn}


def _draw(candidates: list[int], splits: Sequence[str], settings: CorpusSettings) -> dict[str, list[int]]:
    share = len(candidates) * HELD_OUT_SHARE
    size = max(1, min(settings.held_out, round(share) if settings.whole_texts else int(share)))
    wanted = size * len(splits)
    if len(candidates) <= wanted:
        raise UserError(
            f"too little text: {len(candidates)} distinct usable examples are too few to split. "
            "Give more, or --valid and --test"
        )
    # Both draws are as released, so that a seed always holds out the same examples in the same order.
    generator = random.Random(settings.seed)
    if settings.whole_texts:
        drawn = generator.sample(candidates, wanted)
    else:
        generator.shuffle(candidates)
        drawn = candidates[::-1][:wanted]
    sets = {split: drawn[rank * size : (rank + 1) * size] for rank, split in enumerate(splits)}
    return {split: sorted(rows) for split, rows in sets.items()} if settings.whole_texts else sets


def _usable_rows(
    examples: Iterable[CorpusExample],
    settings: CorpusSettings,
    seen: set[bytes],
    kept: list[bytes],
    skipped: SkipLog,
) -> Iterator[Spooled]:
    """The examples to keep. Their digests are added to `seen` and to `kept`."""
    for example in examples:
        identity = example.identity.encode(errors="surrogatepass")
        digest = hashlib.blake2b(identity, digest_size=12).digest()
        words = (example.source or []) if settings.prompts else example.target
        if settings.whole_texts and not words:
            skipped.add(losses.NO_TEXT, fault=False)
        elif settings.max_words and len(words) > settings.max_words:
            skipped.add(f"longer than --max-words {settings.max_words}", fault=False)
        elif settings.whole_texts and digest in seen and not settings.keep_duplicates:
            skipped.add(losses.DUPLICATE, fault=False)
        else:
            seen.add(digest)
            kept.append(digest)
            yield Spooled.of(example)


def _deal_out(folder: Path, chosen: Mapping[str, list[int]]) -> None:
    """Turn the pool's spool into one for each of the chosen sets."""
    for split, positions in chosen.items():
        wanted = set(positions)
        rows = (
            (position, row) for position, row in enumerate(read_spool(folder, "pool")) if position in wanted
        )
        if split == "train":  # in the pool's order, and too large to hold
            write_spool(folder, split, (row for _, row in rows))
        else:
            write_spool(folder, split, map(dict(rows).__getitem__, positions))
    spool_path(folder, "pool").unlink()


def _empty_split(name: str, split: str, settings: CorpusSettings, skipped: SkipLog) -> UserError:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in skipped.counts.items())
    message = f"{name} leaves the {split} split empty, with no usable {settings.layout.unit}"
    message += f" (skipped: {reasons})" if reasons else ""
    return UserError(message + "".join(map(losses.remedy, skipped.counts)))
