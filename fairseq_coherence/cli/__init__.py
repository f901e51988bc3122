"""The fairseq-coherence command: one file for each subcommand."""
