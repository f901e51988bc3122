"""Dialogues and parallel text, from the files that users download to tokenised splits."""
