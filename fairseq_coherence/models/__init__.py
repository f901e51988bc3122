"""One file for each model registered with fairseq."""

import fairseq  # noqa: F401  (registers the whole plugin before any one file of it is half imported)
