"""How much the next-step teacher reads. It imports nothing, so commands can name these in their help."""

# A longer text is refused.
MAX_SCORED = 2000  # sentences
MAX_SORTED = 100

# What lies past these is not read.
MAX_WORDS = 256  # of a sentence, or of a source's head
MAX_ENCODER_TOKENS = 128  # of a sentence, by a pretrained encoder
MAX_ITEMS = 40
MAX_ITEM_WORDS = 6
