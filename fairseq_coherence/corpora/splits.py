"""Make training, validation and test sets that share no example."""

import random
from collections.abc import Hashable, Sequence
from typing import TypeVar

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog

Example = TypeVar("Example", bound=Hashable)
HELD_OUT_SHARE = 0.05


def make_splits(
    pool: Sequence[Example],
    valid: Sequence[Example] | None,
    test: Sequence[Example] | None,
    held_out: int,
    seed: int,
    skipped: SkipLog,
) -> dict[str, list[Example]]:
    """A set that is given stays as it is. One that is None is drawn from the pool.

    A drawn set has `held_out` distinct examples, or 5% of a pool that is too small for that.
    """
    given = {*(valid or ()), *(test or ())}
    candidates = [example for example in dict.fromkeys(pool) if example not in given]
    random.Random(seed).shuffle(candidates)
    size = max(1, min(held_out, int(len(candidates) * HELD_OUT_SHARE)))
    if len(candidates) <= size * ((valid is None) + (test is None)):
        raise UserError(
            f"too little text: {len(candidates)} distinct usable examples leave none for training"
        )
    drawn = {
        name: list(examples) if examples is not None else [candidates.pop() for _ in range(size)]
        for name, examples in (("valid", valid), ("test", test))
    }
    trainable = set(candidates)
    moved = {*drawn["valid"], *drawn["test"]} - given
    train = []
    for example in pool:
        if example in trainable:
            train.append(example)
        elif example in moved:
            moved.remove(example)
        else:
            skipped.add("also in the validation or test set", fault=False)
    return {"train": train, **drawn}
