"""One file for each task registered with fairseq."""

import fairseq  # noqa: F401  (registers the whole plugin before any one file of it is half imported)
