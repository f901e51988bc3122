"""The tree policies' networks."""
