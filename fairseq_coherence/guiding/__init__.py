"""Decoding in which a teacher chooses among candidates for each sentence."""
