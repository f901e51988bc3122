"""Discourse rewards and non-monotonic generation for fairseq."""

import importlib
from typing import TYPE_CHECKING, Any

from fairseq_coherence.import_hook import after_import

if TYPE_CHECKING:
    from fairseq_coherence.hub import load
    from fairseq_coherence.rewards.registry import register_reward
    from fairseq_coherence.tree.oracles import register_oracle

__version__ = "0.3.0"
__all__ = ["load", "register_oracle", "register_reward"]

# Loaded on first use, so that commands without a model import neither torch nor fairseq.
_MODULE_OF = {"load": "hub", "register_oracle": "tree.oracles", "register_reward": "rewards.registry"}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


after_import("fairseq", lambda: importlib.import_module(f"{__name__}.register"), keep_logging=True)
