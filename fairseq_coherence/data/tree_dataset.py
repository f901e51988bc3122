"""Batches for the tree tasks."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from fairseq.data import FairseqDataset
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_coherence.tree.oracles import Oracle
from fairseq_coherence.tree.slots.rollin import roll_in_oracle
from fairseq_coherence.tree.structure import EDGE, PAD, UNKNOWN
from fairseq_coherence.tree.trajectories import stack_trees

_MOST_COUNTED = 30_000  # sentences

Trajectories = tuple[Tensor, Tensor]  # a batch's trees, in the form that its model names
RollIn = Callable[[Tensor, torch.Generator], Trajectories]  # of the targets


def roll_in_batch(
    oracle: Oracle, vocabulary: Sequence[str], targets: Tensor, generator: torch.Generator
) -> Trajectories:
    return stack_trees(roll_in_oracle(targets, oracle, generator, vocabulary))


class Sources(Protocol):
    def __getitem__(self, index: int, /) -> Tensor: ...


class Sentences:
    """A binarised file whose items are words and then one end symbol, whatever the text held."""

    def __init__(self, indexed: Any, restored: dict[int, Tensor] | None = None) -> None:
        """`restored` has the items whose unknown words were given ids of their own."""
        self.indexed, self.restored = indexed, restored or {}
        self.sizes = np.asarray(indexed.sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> Tensor:
        if index in self.restored:
            return self.restored[index]
        # fairseq-preprocess keeps a text's own `<s>`, `<pad>` and `</s>`, which are no words to us.
        item = self.indexed[index].long().clamp(min=UNKNOWN)
        item[-1] = EDGE
        return item

    def commonest_words(self, count: int) -> list[int]:
        """Commonest first, without the unknown word. A large corpus is counted on an even sample."""
        sample = range(0, len(self), 1 + len(self) // _MOST_COUNTED)
        counts = torch.cat([self.indexed[index] for index in sample]).long().bincount()[UNKNOWN + 1 :]
        commonest = counts.argsort(descending=True, stable=True)[:count]
        return (commonest[counts[commonest] > 0] + UNKNOWN + 1).tolist()


class Bags:
    """Each sentence's words sorted by `key`, so that their order tells nothing."""

    def __init__(self, sentences: Sentences, key: Callable[[int], tuple[int, str]]) -> None:
        self.sentences, self.key, self.sizes = sentences, key, sentences.sizes

    def __getitem__(self, index: int) -> Tensor:
        return torch.tensor([*sorted(self.sentences[index].tolist()[:-1], key=self.key), EDGE])


class TreeDataset(FairseqDataset):
    """Sources and, outside decoding, targets. With `roll_in`, a batch also holds its trajectories."""

    def __init__(
        self,
        sources: Sources,
        source_sizes: Sequence[int] | np.ndarray,
        targets: Sentences | None = None,
        roll_in: RollIn | None = None,
        seed: int = 1,
    ) -> None:
        self.sources, self.targets, self.roll_in, self.seed = sources, targets, roll_in, seed
        self.source_sizes = np.asarray(source_sizes, dtype=np.int64)
        self.target_sizes = np.zeros_like(self.source_sizes) if targets is None else targets.sizes
        self.sizes = self.source_sizes if targets is None else self.target_sizes
        self.epoch = 1
        # The same examples as fairseq-generate reads them, if that differs. Validation BLEU decodes these.
        self.for_decoding: TreeDataset | None = None

    def __len__(self) -> int:
        return len(self.source_sizes)

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = int(index)
        target = None if self.targets is None else self.targets[index]
        return {"id": index, "source": self.sources[index], "target": target}

    def collater(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        if not samples:
            return {}
        ids = [sample["id"] for sample in samples]
        sources = [sample["source"] for sample in samples]
        batch: dict[str, Any] = {
            "id": torch.tensor(ids),
            "nsentences": len(ids),
            "ntokens": int(self.sizes[ids].sum()),
            "net_input": {
                "src_tokens": pad_sequence(sources, batch_first=True, padding_value=PAD),
                "src_lengths": torch.tensor([len(source) for source in sources]),
            },
            "target": None,
        }
        if self.targets is not None:
            batch["target"] = pad_sequence([sample["target"] for sample in samples], True, PAD)
            if self.roll_in is not None:
                # Seeded by the batch, so that neither the loader's workers nor a restart change the trees.
                [seed] = np.random.SeedSequence([self.seed % (1 << 32), self.epoch, ids[0]]).generate_state(1)
                generator = torch.Generator().manual_seed(int(seed))
                batch["trajectories"] = self.roll_in(batch["target"], generator)
        if self.for_decoding is not None:
            batch["for_decoding"] = self.for_decoding.collater([self.for_decoding[index] for index in ids])
        return batch

    def num_tokens(self, index: int) -> int:
        return max(self.size(index))

    def num_tokens_vec(self, indices: np.ndarray) -> np.ndarray:
        return np.maximum(self.source_sizes[indices], self.target_sizes[indices])

    def size(self, index: int) -> tuple[int, int]:
        return int(self.source_sizes[index]), int(self.target_sizes[index])

    def filter_indices_by_size(self, indices: np.ndarray, max_sizes: Any) -> tuple[np.ndarray, list[int]]:
        source_limit, target_limit = (max_sizes, max_sizes) if np.isscalar(max_sizes) else max_sizes
        fits = (self.source_sizes[indices] <= source_limit) & (self.target_sizes[indices] <= target_limit)
        return indices[fits], indices[~fits].tolist()

    def ordered_indices(self) -> np.ndarray:
        # Typed lines keep their order, so their samples do not depend on the batch size.
        if self.targets is None:
            return np.arange(len(self), dtype=np.int64)
        shuffled = np.random.permutation(len(self))
        return shuffled[np.lexsort((self.source_sizes[shuffled], self.target_sizes[shuffled]))]

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    @property
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        return False  # a reused loader's workers would keep the first epoch's trees
