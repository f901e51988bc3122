"""Decoding a tree: constraints, greedy search, sampling and the beam."""
