"""Work through many rows in batches, keep what is done for the next run, and share the rest among workers."""

import contextlib
import hashlib
import itertools
import json
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from fairseq_coherence.errors import UserError, counted

logger = logging.getLogger(__name__)

# A batch ends at either limit. It does not depend on the number of workers, so any number can resume a run.
ROWS_AT_ONCE = 128
CHARACTERS_AT_ONCE = 32_000
_DIGITS = 20  # of a batch's digest

Item = TypeVar("Item")
Result = TypeVar("Result")


class Journal:
    """The finished batches, one a line, each under a digest of all that its results depend on."""

    def __init__(self, output: str) -> None:
        target = Path(output).resolve()
        self.path = target.with_name(f".{target.name[:200]}.progress")
        self.offsets: dict[str, int] = {}
        with contextlib.suppress(OSError), open(self.path, "rb") as file:
            for line in file:
                digest, _, results = line.rstrip().partition(b" ")
                with contextlib.suppress(ValueError):  # the run stopped in the middle of this line
                    json.loads(results)
                    self.offsets[digest.decode()] = file.tell() - len(line)

    def read(self, digest: str) -> str:
        with open(self.path, "rb") as file:
            file.seek(self.offsets[digest])
            return file.readline().decode().partition(" ")[2]

    def add(self, digest: str, results: str) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with open(self.path, "a", encoding="ascii") as file:
                file.write(f"\n{digest} {results}")
        except OSError as error:
            raise UserError(
                f"cannot write {self.path}: {error.strerror}. The same command goes on from where it stopped"
            ) from None


class Workers:
    """The processes of one `torchrun`. They leave their results in its store, so none waits for another."""

    def __init__(self) -> None:
        import torch.distributed

        store, self.rank, self.count = next(torch.distributed.rendezvous("env://"))
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")
        self._store = torch.distributed.PrefixStore(f"fairseq-coherence/{attempt}", store)

    def put(self, key: str, value: str) -> None:
        self._store.set(key, value)

    def take(self, key: str) -> str:
        while not self._store.check([key]):  # the store's own wait has a time limit, and ignores Ctrl-C
            time.sleep(0.02)
        value = self._store.get(key).decode()
        self._store.delete_key(key)
        return value


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


class Job:
    """One run over a file. Leaving its `with` block without an error deletes the journal.

    Args:
        output: the file that the run will write, beside which the journal is kept

    Attributes:
        leads: whether this process gets the results. Of several workers, only the first does.
    """

    def __init__(self, output: str | None = None, workers: Workers | None = None) -> None:
        self._workers = workers
        self._rank: int = workers.rank if workers else 0
        self._count: int = workers.count if workers else 1
        self.leads = self._rank == 0
        is_file = output is not None and not os.path.abspath(output).startswith(
            ("/dev/std", "/dev/fd/", os.devnull)
        )
        self._journal = Journal(output) if output and is_file and self.leads else None

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._journal and error_type is None:
            self._journal.path.unlink(missing_ok=True)

    def map(
        self,
        function: Callable[[list[Item]], list[Result]],
        items: Iterable[Item],
        describe: Callable[[Item], object],
        settings: object,
        rows_at_once: int = ROWS_AT_ONCE,
    ) -> Iterator[tuple[Item, Result]]:
        """Each item with its result, in order. A worker that does not lead yields nothing.

        Args:
            function: from a batch to its results, which JSON must be able to hold
            describe: all that an item's result depends on, beside `settings`. JSON must hold both.
        """
        done = self._done()
        reused, turns = 0, itertools.count()
        for digest, batch in _batches(items, describe, settings, rows_at_once):
            if digest in done:
                reused += len(batch)
                if self._journal:
                    yield from zip(batch, json.loads(self._journal.read(digest)), strict=True)
                continue
            turn = next(turns)
            is_own = turn % self._count == self._rank
            if self._workers and not self.leads:
                if is_own:
                    self._workers.put(str(turn), f"{digest} {json.dumps(function(batch))}")
                continue
            results = json.dumps(function(batch)) if is_own else self._collect(turn, digest)
            if self._journal:
                self._journal.add(digest, results)
            yield from zip(batch, json.loads(results), strict=True)
        if reused:
            logger.warning(f"took {counted(reused, 'row')} from an earlier run that was stopped")

    @staticmethod
    def help_with(results: Iterable[object]) -> None:
        """All that a worker does if it does not lead: its share of the `map` behind `results`."""
        for _ in results:
            pass

    def _done(self) -> set[str]:
        """The journal's digests, which the leader tells the others."""
        done = set(self._journal.offsets) if self._journal else set()
        if self._workers and not self.leads:
            return set(self._workers.take(f"done/{self._rank}").split())
        if self._workers:
            for rank in range(1, self._count):
                self._workers.put(f"done/{rank}", " ".join(done))
        return done

    def _collect(self, turn: int, digest: str) -> str:
        assert self._workers
        theirs, _, results = self._workers.take(str(turn)).partition(" ")
        if theirs != digest:
            raise UserError(f"worker {turn % self._count} has another input or teacher than worker 0")
        return results


def _batches(
    items: Iterable[Item], describe: Callable[[Item], object], settings: object, rows_at_once: int
) -> Iterator[tuple[str, list[Item]]]:
    """Each batch, after its digest."""
    start = hashlib.sha256(json.dumps(settings).encode())
    batch: list[Item] = []
    digest, size = start.copy(), 0
    for item in items:
        description = json.dumps(describe(item))
        digest.update(description.encode())
        batch.append(item)
        size += len(description)
        if len(batch) >= rows_at_once or size >= CHARACTERS_AT_ONCE:
            yield digest.hexdigest()[:_DIGITS], batch
            batch, digest, size = [], start.copy(), 0
    if batch:
        yield digest.hexdigest()[:_DIGITS], batch
