"""The small teacher, which is trained on one corpus."""
