"""The ready teacher, `english`, and the teachers that are adapted from it."""
