"""The insertion tree: a level-parallel policy with one token for each word, trained and decoded on tensors."""
