"""Workarounds for fairseq and torch. `patches.py` lists and applies those that change fairseq itself."""

import fairseq  # noqa: F401  (registers the whole plugin before any one file of it is half imported)
