"""The Recipe type, its readers, cleaning and the cooking lexicon."""
