"""Batches of recipes."""

import numpy as np
from fairseq.data import LanguagePairDataset


class RecipeDataset(LanguagePairDataset):
    """Grouped by the length of the text, where the decoder's time goes, and then by that of the source."""

    mix_lengths = False

    def ordered_indices(self) -> np.ndarray:
        if self.mix_lengths:
            return np.random.permutation(len(self))
        indices = super().ordered_indices()
        if self.tgt_sizes is None:
            return indices
        return indices[np.argsort(self.tgt_sizes[indices], kind="stable")]
