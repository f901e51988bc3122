"""A score that cannot be had is reported as missing, and the others go on."""


class MissingMetric(Exception):
    """The message says how to get the score."""
