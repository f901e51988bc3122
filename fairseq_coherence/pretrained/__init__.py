"""Hugging Face models and tokenisers. `transformers` and `peft` are slow to import, and load on use."""
