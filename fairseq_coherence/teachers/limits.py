"""How much the next-step teacher reads. It imports nothing, so commands can name these in their help."""

# A longer text is refused.
MAX_SCORED = 2000  # sentences
MAX_SORTED = 100
