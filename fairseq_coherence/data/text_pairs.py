"""Batches of sources and their texts."""

from typing import Any

import numpy as np
from fairseq.data import LanguagePairDataset


class TextPairDataset(LanguagePairDataset):
    """Grouped by the length of the text, where the decoder's time goes, and then by that of the source.

    Attributes:
        mix_lengths: draw batches at random instead
        joint_limit: the most tokens in a source and its text together, for a model that reads them as one
    """

    mix_lengths = False
    joint_limit: int | None = None

    def ordered_indices(self) -> np.ndarray:
        if self.mix_lengths:
            return np.random.permutation(len(self))
        indices = super().ordered_indices()
        if self.tgt_sizes is None:
            return indices
        return indices[np.argsort(self.tgt_sizes[indices], kind="stable")]

    def filter_indices_by_size(self, indices: np.ndarray, max_sizes: Any) -> tuple[np.ndarray, list[int]]:
        indices, too_long = super().filter_indices_by_size(indices, max_sizes)
        if self.joint_limit is None or self.tgt_sizes is None:
            return indices, too_long
        fits = self.src_sizes[indices] + self.tgt_sizes[indices] <= self.joint_limit
        return indices[fits], [*too_long, *indices[~fits].tolist()]
