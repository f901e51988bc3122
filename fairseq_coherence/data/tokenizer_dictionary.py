"""A Hugging Face tokeniser as a fairseq dictionary, so that fairseq's commands print readable text."""

import copy
from typing import Any

import torch
from fairseq.data import Dictionary

from fairseq_coherence.errors import UserError
from fairseq_coherence.pretrained.prose import ProseCodec


class TokenizerDictionary(Dictionary):
    """Ids are the model's own. The special symbols that fairseq needs besides the end come after them.

    Args:
        size: the rows of the model's output layer, which may outnumber the tokeniser's tokens
    """

    hides_unknown = True  # decoding leaves it out, like any special token

    def __init__(self, codec: ProseCodec, size: int) -> None:
        super().__init__()
        self.codec = codec
        self.is_source = False
        tokens = {number: token for token, number in codec.tokenizer.get_vocab().items()}
        self.symbols = [tokens.get(number, f"<spare {number}>") for number in range(size)]
        self.symbols += ["<fairseq pad>", "<fairseq start>", "<fairseq unknown>"]
        self.indices = {symbol: number for number, symbol in enumerate(self.symbols)}
        self.count = [1] * len(self.symbols)
        self.eos_index, self.pad_index, self.bos_index = codec.end, size, size + 1
        unknown = codec.tokenizer.unk_token_id
        self.unk_index = size + 2 if unknown in (None, *codec.layout.ends) or unknown >= size else unknown

    def for_sources(self) -> "TokenizerDictionary":
        """The same symbols, printed without a chat template."""
        other = copy.copy(self)
        other.is_source = True
        return other

    def string(self, tensor: Any, bpe_symbol: str | None = None, *args: Any, **kwargs: Any) -> str:
        if bpe_symbol:
            raise UserError("--arch pretrained writes plain text by itself: leave out --post-process")
        ids = torch.as_tensor(tensor)
        decode = self.codec.decode_source if self.is_source else self.codec.decode
        return "\n".join(map(decode, ids.tolist() if ids.dim() == 2 else [ids.tolist()]))

    def encode_line(self, line: str, *args: Any, append_eos: bool = True, **kwargs: Any) -> torch.Tensor:
        """For the phrases of --constraints."""
        return torch.tensor(self.codec.encode_phrase(line) + [self.eos_index] * append_eos, dtype=torch.int)
