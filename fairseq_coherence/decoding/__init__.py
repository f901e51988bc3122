"""The generators that tasks build, and their flags."""

import fairseq  # noqa: F401  (registers the whole plugin before any one file of it is half imported)
