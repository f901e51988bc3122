"""Hugging Face models and tokenisers. `transformers` is an extra, imported on first use."""
