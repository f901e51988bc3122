"""The error of a metric that lacks a package or a model. `evaluate` reports it as missing, and goes on."""


class MissingMetric(Exception):
    """The message says how to get the score."""
