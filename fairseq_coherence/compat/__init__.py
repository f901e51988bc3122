"""Every workaround for fairseq or torch, each with its reason. Importing a file applies it."""

import fairseq  # noqa: F401  (registers the whole plugin before any one file of it is half imported)
