"""The flags of a tree checkpoint of release 0.1, in today's terms."""

from typing import Any

from fairseq_coherence.files.checkpoints import saved_settings, task_name


def model_settings(state: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's model flags, with those that were added since at the values that it was trained with."""
    settings = saved_settings(state, "model")
    if settings.get("_name") == "tree_lstm" and task_name(state) == "word_reordering":
        return {"bag_attention": "off", **settings}
    return settings


def upgrade(state: dict[str, Any]) -> None:
    """Rewrite the configuration of a checkpoint that fairseq has just loaded."""
    if "network.output_bias" not in state["model"] or "end_thresholds" in state["model"]:
        return
    task = state["cfg"].task
    rescoring = saved_settings(state, "task")  # omegaconf 2.0's own `get` fails on a missing key
    if rescoring.get("rescore_weight") == 0.5 and not rescoring.get("rescorer"):
        task.rescore_weight = None  # it was the default, and today a weight with no --rescorer is refused
