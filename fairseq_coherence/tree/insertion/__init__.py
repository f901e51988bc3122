"""The insertion tree: a level-parallel policy with a token for each word, trained and decoded on tensors."""
