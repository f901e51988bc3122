"""--arch insertion_tree"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Optional

import torch
from fairseq.models import register_model
from torch import Tensor

from fairseq_coherence.compat.run_config import record_settings
from fairseq_coherence.data.tree_dataset import RollIn, Trajectories
from fairseq_coherence.errors import UserError, require_range
from fairseq_coherence.flags import option, switch
from fairseq_coherence.models.tree_base import DefaultOrder, TreeMeasures, TreeModel, tree_options
from fairseq_coherence.models.tree_transformer import TreeTransformerConfig, stack_sizes
from fairseq_coherence.tree.imitation import Imitation
from fairseq_coherence.tree.insertion.likelihood import divergences
from fairseq_coherence.tree.insertion.network import InsertionNetwork
from fairseq_coherence.tree.insertion.policy import InsertionPolicy
from fairseq_coherence.tree.insertion.rollin import complete_by_oracle, complete_by_policy
from fairseq_coherence.tree.insertion.templates import TemplateDraw, as_templates, with_unknown_words
from fairseq_coherence.tree.insertion.trees import Trees
from fairseq_coherence.tree.oracles import AUTO, Oracle
from fairseq_coherence.tree.vocabulary import OutputVocabulary

_FIXED_SWITCHES = {"tree_encoding": False, "end_head": True, "level_parallel": True, "slot_context": True}


class _Defaults(NamedTuple):
    order: DefaultOrder
    template_rate: float
    gap_order: str


# By the kind of source. docs/results.md has what each costs and gains.
_DEFAULTS = {
    "sequence": _Defaults(DefaultOrder(AUTO, "balanced", 2.0), 0.6, "in_turn"),
    "bag": _Defaults(DefaultOrder("annealed", "phrases"), 0.0, "together"),
    "none": _Defaults(DefaultOrder("annealed"), 0.9, "together"),
}


@dataclass
class InsertionTreeConfig(TreeTransformerConfig):
    tree_encoding: str = option("off", "always off: a word knows its rank, not its path")
    end_head: str = option("on", "always on")
    level_parallel: str = option("on", "always on")
    slot_context: str = option("on", "always on")
    template_rate: Optional[float] = option(
        None,
        "the share of training trees that start from some words of the target, as typed templates do "
        "(0.6 for translation, 0.9 for a language model)",
    )
    gap_order: Optional[str] = option(
        None,
        "a template's gaps grow together, in fewer passes, or in_turn, each seeing the earlier ones "
        "(in_turn for translation, else together)",
    )


@register_model("insertion_tree", dataclass=InsertionTreeConfig)
class InsertionTreeModel(TreeModel):
    """Its trajectories are the levels and the gaps of `Trees`."""

    network: InsertionNetwork
    template_rate: float
    policy_type = InsertionPolicy

    def __init__(self, network: InsertionNetwork, cfg: InsertionTreeConfig, template_rate: float) -> None:
        super().__init__(network, cfg)
        self.template_rate = template_rate
        self.default_order = _DEFAULTS[network.options.source].order
        # The data loader keeps this copy on the CPU, wherever the model goes.
        self._loader_templates = TemplateDraw(template_rate, network.attaches, network.attaches_to_left)

    @classmethod
    def build_model(cls, cfg: InsertionTreeConfig, task: Any) -> "InsertionTreeModel":
        encoder, decoder = stack_sizes(cfg, "encoder"), stack_sizes(cfg, "decoder")
        options = tree_options(cfg, task, encoder.dim == decoder.dim)
        for name, value in _FIXED_SWITCHES.items():
            if switch(cfg, name) != value:
                flag, always = name.replace("_", "-"), "on" if value else "off"
                raise UserError(f"--{flag} is always {always} in --arch insertion_tree")
        template_rate, gap_order = _template_settings(cfg, options.source)
        record_settings(cfg, "model", {"template_rate": template_rate, "gap_order": gap_order})
        vocabulary = OutputVocabulary.of(task.trained_symbols("target"))
        network = InsertionNetwork(options, encoder, decoder, vocabulary, gap_order == "in_turn")
        return cls(network, cfg, template_rate)

    def forward(
        self, source: Tensor, targets: Tensor, imitation: Imitation, trajectories: Trajectories | None = None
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
        if self.training and self.template_rate and not network.has_subwords:
            trees = with_unknown_words(trees)
        return divergences(network, encoded, trees, imitation), trees.levels, trees.gaps

    def loader_roll_in(self, oracle: Oracle, vocabulary: Sequence[str], training: bool) -> RollIn:
        return partial(_roll_in, self._loader_templates if training else None, oracle, vocabulary)

    def draw_templates(self, targets: Tensor) -> list[list[int]]:
        """A template of each target's words, as in training. `targets` are on the CPU."""
        return as_templates(self._loader_templates._replace(rate=1.0)(targets))

    @staticmethod
    def measure(targets: Tensor, *trajectories: Tensor) -> TreeMeasures:
        trees = Trees(targets, *trajectories)
        return TreeMeasures(trees.open_slots().sum((1, 2)), *trees.depths_and_spans())


def _template_settings(cfg: InsertionTreeConfig, source: str) -> tuple[float, str]:
    """--template-rate and --gap-order, as they were given or else the task's defaults."""
    defaults = _DEFAULTS[source]
    rate = defaults.template_rate
    if cfg.template_rate is not None:
        require_range(cfg, "template_rate", 0, 1)
        rate = cfg.template_rate
    if rate and source == "bag":
        raise UserError("--template-rate does not fit --task word_reordering, which takes no templates")
    gap_order = cfg.gap_order or (defaults.gap_order if rate else "together")
    if gap_order not in ("together", "in_turn"):
        raise UserError(f"--gap-order takes together or in_turn, not {gap_order}")
    if gap_order == "in_turn" and not rate:
        raise UserError("--gap-order in_turn needs --template-rate: only a template has several gaps")
    return rate, gap_order


def _roll_in(
    templates: TemplateDraw | None,
    oracle: Oracle,
    vocabulary: Sequence[str],
    targets: Tensor,
    generator: torch.Generator,
) -> Trajectories:
    start = Trees.unstarted(targets) if templates is None else templates(targets, generator)
    trees = complete_by_oracle(start, oracle, generator, vocabulary)
    return trees.levels, trees.gaps
