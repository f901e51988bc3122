"""Tiny random stand-ins for the ready teacher's two base models."""

import string

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from fairseq_coherence.teachers.ready.base_models import BaseModel


def save_base_models(folder):
    """An ALBERT and a language model, which read one character a token."""
    symbols = ["<pad>", "<unk>", "[CLS]", "[SEP]", *string.ascii_letters, *string.digits, *string.punctuation]
    tokenizer = Tokenizer(
        models.BPE({symbol: row for row, symbol in enumerate(symbols)}, [], unk_token="<unk>")
    )
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    sizes = {"vocab_size": len(symbols), "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    albert = transformers.AlbertConfig(
        **sizes, embedding_size=8, num_hidden_layers=2, hidden_act="gelu", initializer_range=0.3
    )
    llama = transformers.LlamaConfig(**sizes, num_hidden_layers=1, bos_token_id=2, initializer_range=0.3)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(1)
        transformers.AlbertModel(albert).save_pretrained(folder / "albert")
        transformers.LlamaForCausalLM(llama).save_pretrained(folder / "llama")
    for name in ("albert", "llama"):
        tokenizer.save(str(folder / name / "tokenizer.json"))
    return BaseModel(str(folder / "albert")), BaseModel(str(folder / "llama"))
