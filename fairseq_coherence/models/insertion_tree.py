"""--arch insertion_tree"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from fairseq.models import register_model
from torch import Tensor

from fairseq_coherence.data.tree_dataset import RollIn
from fairseq_coherence.errors import UserError, require_range
from fairseq_coherence.flags import option
from fairseq_coherence.models.tree_base import TreeMeasures, TreeModel, switch, tree_options
from fairseq_coherence.models.tree_transformer import TreeTransformerConfig, stack_sizes
from fairseq_coherence.tree.insertion.likelihood import divergences
from fairseq_coherence.tree.insertion.network import InsertionNetwork
from fairseq_coherence.tree.insertion.policy import InsertionPolicy
from fairseq_coherence.tree.insertion.rollin import complete_by_oracle, complete_by_policy
from fairseq_coherence.tree.insertion.templates import TemplateDraw
from fairseq_coherence.tree.insertion.trees import Trees
from fairseq_coherence.tree.oracles import Oracle
from fairseq_coherence.tree.slots.constraints import OutputVocabulary
from fairseq_coherence.tree.slots.imitation import Imitation

_FIXED_SWITCHES = {"tree_encoding": False, "end_head": True, "level_parallel": True, "slot_context": True}


@dataclass
class InsertionTreeConfig(TreeTransformerConfig):
    tree_encoding: str = option("off", "always off: a word knows its rank, not its path")
    end_head: str = option("on", "always on")
    level_parallel: str = option("on", "always on")
    slot_context: str = option("on", "always on")
    template_rate: float = option(
        0.0, "the share of training trees that start from some words of the target, as typed templates do"
    )
    gap_order: str = option(
        "together",
        "a template's gaps grow together, in fewer passes, or in_turn, each seeing the earlier ones",
    )


@register_model("insertion_tree", dataclass=InsertionTreeConfig)
class InsertionTreeModel(TreeModel):
    """Its trajectories are the levels and the gaps of `Trees`."""

    network: InsertionNetwork
    policy_type = InsertionPolicy

    def __init__(self, network: InsertionNetwork, cfg: InsertionTreeConfig) -> None:
        super().__init__(network, cfg)
        self.template_rate = cfg.template_rate
        # The data loader keeps this copy on the CPU, wherever the model goes.
        self._loader_templates = TemplateDraw(cfg.template_rate, network.attaches, network.attaches_to_left)

    @classmethod
    def build_model(cls, cfg: InsertionTreeConfig, task: Any) -> "InsertionTreeModel":
        encoder, decoder = stack_sizes(cfg, "encoder"), stack_sizes(cfg, "decoder")
        options = tree_options(cfg, task, encoder.dim == decoder.dim)
        for name, value in _FIXED_SWITCHES.items():
            if switch(cfg, name) != value:
                flag, always = name.replace("_", "-"), "on" if value else "off"
                raise UserError(f"--{flag} is always {always} in --arch insertion_tree")
        require_range(cfg, "template_rate", 0, 1)
        if cfg.template_rate and options.source == "bag":
            raise UserError("--template-rate does not fit --task word_reordering, which takes no templates")
        if cfg.gap_order not in ("together", "in_turn"):
            raise UserError(f"--gap-order takes together or in_turn, not {cfg.gap_order}")
        if cfg.gap_order == "in_turn" and not cfg.template_rate:
            raise UserError("--gap-order in_turn needs --template-rate: only a template has several gaps")
        vocabulary = OutputVocabulary.of(task.trained_symbols("target"))
        return cls(InsertionNetwork(options, encoder, decoder, vocabulary, cfg.gap_order == "in_turn"), cfg)

    def forward(
        self, source: Tensor, targets: Tensor, imitation: Imitation, trajectories: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        network = self.network
        encoded = network.encode(source)
        if trajectories is None:
            draw = TemplateDraw(
                self.template_rate * self.training, network.attaches, network.attaches_to_left
            )
            trees = complete_by_policy(network, encoded, draw(targets), imitation)
        else:
            trees = Trees(targets, *trajectories)
        return divergences(network, encoded, trees, imitation), trees.levels, trees.gaps

    def loader_roll_in(self, oracle: Oracle, vocabulary: Sequence[str], training: bool) -> RollIn:
        return partial(_roll_in, self._loader_templates if training else None, oracle, vocabulary)

    @staticmethod
    def measure(targets: Tensor, *trajectories: Tensor) -> TreeMeasures:
        trees = Trees(targets, *trajectories)
        return TreeMeasures(trees.open_slots().sum((1, 2)), *trees.depths_and_spans())


def _roll_in(
    templates: TemplateDraw | None,
    oracle: Oracle,
    vocabulary: Sequence[str],
    targets: Tensor,
    generator: torch.Generator,
) -> tuple[Tensor, Tensor]:
    start = Trees.unstarted(targets) if templates is None else templates(targets, generator)
    trees = complete_by_oracle(start, oracle, generator, vocabulary)
    return trees.levels, trees.gaps
