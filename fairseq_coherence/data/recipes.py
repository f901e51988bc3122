"""The first release's name for `TextPairDataset`."""

from fairseq_coherence.data.text_pairs import TextPairDataset

RecipeDataset = TextPairDataset
