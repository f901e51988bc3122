"""Refuse, by name, a generator that would give wrong results without an error."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_coherence.errors import UserError
from fairseq_coherence.pretrained.loading import Pretrained
from fairseq_coherence.pretrained.network import PretrainedNetwork
from fairseq_coherence.pretrained.prose import ProseCodec

_TOLERANCE = 0.01  # of the spread of the logits


def check_vocabulary(loaded: Pretrained, name: str) -> None:
    """A tokeniser may have spare tokens, such as `<mask>`, for which the model has no row."""
    tokenizer, config = loaded.tokenizer, loaded.model.config
    if getattr(tokenizer, "separate_vocabs", False):
        raise UserError(f"--pretrained {name} has one vocabulary for each language, which is not supported")
    size = config.get_text_config(decoder=True).vocab_size
    spare = tokenizer.added_tokens_decoder
    if any(number not in spare for number in range(size, len(tokenizer))):
        raise UserError(f"--pretrained {name}: its tokeniser has more tokens than the model")


def check_network(network: PretrainedNetwork, codec: ProseCodec, name: str) -> None:
    """Decoding pads a batch, keeps a cache and forks it. None of that may change a row's logits."""
    refusal = f"--pretrained {name} is a {network.model.config.model_type} model, which --arch pretrained"
    try:
        with torch.no_grad():
            alone, in_a_batch = _last_logits(network, codec)
    except (AttributeError, TypeError, ValueError, IndexError, RuntimeError) as error:
        cause = str(error).strip().split("\n")[0]
        raise UserError(f"{refusal} cannot decode on a cache ({cause})") from None
    if not (alone - in_a_batch).abs().max() <= _TOLERANCE * alone.std():
        raise UserError(f"{refusal} cannot run: padding or its cache changes its results")


def _last_logits(network: PretrainedNetwork, codec: ProseCodec) -> tuple[Tensor, Tensor]:
    """After the same two tokens: of a source alone, and of that source as decoding would run it."""
    words = [number for number in range(codec.size // 2, codec.size) if number not in network.layout.ends]
    short = torch.tensor([*words[:2], network.end])
    long = torch.tensor([*words[2:8], network.end])
    previous = torch.tensor([[network.end, *words[8:10]]])
    alone = network(previous, network.encode(short.unsqueeze(0)))

    missing = len(long) - len(short)
    padded = F.pad(short, (missing, 0) if codec.is_causal else (0, missing), value=network.pad)
    encoded = network.encode(torch.stack([long, padded]))
    state: dict[str, Any] = {}
    rows = torch.tensor([1, 0, 1])
    network(previous[:, :1].expand(2, -1), encoded, state)
    network.reorder(state, rows)
    encoded = {name: tensor[rows] for name, tensor in encoded.items()}
    for length in (2, 3):
        stepped = network(previous[:, :length].expand(3, -1), encoded, state)
    return alone[0, -1, words], stepped[0, -1, words]
