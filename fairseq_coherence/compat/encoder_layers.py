"""fairseq 0.12.2 runs a loaded transformer encoder through a private torch function, which has changed."""

import functools
from typing import Any

from fairseq.modules.transformer_layer import TransformerEncoderLayerBase

HAS_FAST_PATH = "_load_from_state_dict" in vars(TransformerEncoderLayerBase)  # later builds dropped it

_load = TransformerEncoderLayerBase._load_from_state_dict


@functools.wraps(_load)
def load_from_state_dict(self: Any, *args: Any, **kwargs: Any) -> None:
    _load(self, *args, **kwargs)
    self.load_to_BT = False
