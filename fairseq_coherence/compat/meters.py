"""With `--eval-bleu`, fairseq's own tasks save NumPy arrays, which safe loading then refuses."""

import functools
from typing import Any

import numpy as np
import torch
from fairseq.logging.meters import AverageMeter

_state_dict = AverageMeter.state_dict


@functools.wraps(_state_dict)
def state_dict(self: AverageMeter) -> dict[str, Any]:
    state = _state_dict(self)
    return {k: torch.as_tensor(v) if isinstance(v, np.ndarray | np.generic) else v for k, v in state.items()}
