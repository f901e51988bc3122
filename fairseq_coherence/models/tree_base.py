"""What the tree models share in fairseq's eyes: their flags, and a forward pass that returns the loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, Optional

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel
from torch import Tensor

from fairseq_coherence.data.tree_dataset import RollIn, Trajectories, roll_in_batch
from fairseq_coherence.errors import UserError, flag
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.flags import option, switch
from fairseq_coherence.policy.protocol import Policy
from fairseq_coherence.tree.imitation import Imitation
from fairseq_coherence.tree.networks.base import TreeNetwork, TreeOptions
from fairseq_coherence.tree.oracles import Oracle
from fairseq_coherence.tree.slots.imitation import imitate
from fairseq_coherence.tree.slots.policy import TreePolicy
from fairseq_coherence.tree.structure import PAD
from fairseq_coherence.tree.trajectories import depths_and_spans

TREE_TASKS = "--task word_reordering, tree_language_modeling or tree_translation"
_THRESHOLDS = ("end_thresholds", "gap_thresholds")


@dataclass
class TreeModelConfig(FairseqDataclass):
    dropout: float = option(0.1, "dropout probability")
    decoder_embed_path: Optional[str] = option(None, "word vectors to start from, as GloVe or word2vec text")
    share_decoder_input_output_embed: bool = option(False, "always so in a tree model")
    share_all_embeddings: bool = option(False, "one embedding for both sides; needs a joined dictionary")
    tree_encoding: str = option("off", "on or off: encode a slot's path from the root, not its step")
    end_head: str = option("on", "on or off: a binary output of its own for <end>")
    level_parallel: str = option("off", "on or off: fill a whole level of the tree in one pass")
    slot_context: str = option("on", "on or off: also show each slot the nearest word on either side")


def require_positive(cfg: TreeModelConfig, *names: str) -> None:
    for name in names:
        if getattr(cfg, name) is not None and getattr(cfg, name) < 1:
            raise UserError(f"{flag(name)} must be 1 or more")


def tree_options(cfg: TreeModelConfig, task: Any, same_width: bool = True) -> TreeOptions:
    """`same_width` tells whether the encoder's embedding could be the decoder's."""
    if not hasattr(task, "source_kind"):
        raise UserError(f"a tree --arch needs {TREE_TASKS}")
    if not 0 <= cfg.dropout < 1:
        raise UserError("--dropout must be at least 0 and under 1")
    source, target = task.trained_symbols("source"), task.trained_symbols("target")
    if cfg.share_all_embeddings and (source != target or not same_width):
        raise UserError(
            "--share-all-embeddings needs a corpus made with --joined-dictionary, "
            "and --encoder-embed-dim equal to --decoder-embed-dim"
        )
    return TreeOptions(
        source=task.source_kind,
        source_vocabulary=len(source),
        vocabulary=len(target),
        share_source_embedding=cfg.share_all_embeddings or (task.source_kind == "bag" and same_width),
        tree_encoding=switch(cfg, "tree_encoding"),
        end_head=switch(cfg, "end_head"),
        level_parallel=switch(cfg, "level_parallel"),
        slot_context=switch(cfg, "slot_context"),
        dropout=cfg.dropout,
    )


class TreeMeasures(NamedTuple):
    """Of each tree of a batch: (batch,)."""

    actions: Tensor
    depths: Tensor
    spans: Tensor  # 0 where no word has a child


class DefaultOrder(NamedTuple):
    """What coaching_kl teaches a model unless its flags say otherwise."""

    oracle: str = "annealed"
    prior: str = "uniform"  # of an oracle that uses the policy
    depth_cost: float = 0.0  # which goes with that prior


class TreeModel(BaseFairseqModel):
    """Its trajectories are the slots and the actions of `stack_trees`."""

    policy_type: ClassVar[Callable[..., Policy]] = TreePolicy  # for self-critical training
    default_order = DefaultOrder()
    end_thresholds: Tensor  # (2,): for greedy decoding and for a beam, as training tuned them
    gap_thresholds: Tensor  # the same around a template's words, for a policy that is trained on templates
    template_rate: float | None = None  # of such a policy

    def __init__(self, network: TreeNetwork, cfg: TreeModelConfig) -> None:
        super().__init__()
        self.network = network
        self.embed_path = cfg.decoder_embed_path
        for name in _THRESHOLDS:
            self.register_buffer(name, torch.full((2,), 0.5))

    def tuned_end_threshold(self, beam: int, in_gaps: bool = False) -> float:
        stored = float((self.gap_thresholds if in_gaps else self.end_thresholds)[int(beam > 1)])
        return min(max(round(stored, 2), 0.01), 0.99)  # half precision may have rounded it

    def upgrade_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        for name in _THRESHOLDS:  # release 0.1 tuned none
            state_dict.setdefault(name, torch.full((2,), 0.5))
        super().upgrade_state_dict(state_dict)

    def forward(
        self, source: Tensor, targets: Tensor, imitation: Imitation, trajectories: Trajectories | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """See `imitate`. Distributed training needs every parameter's use to lie inside this call."""
        return imitate(self.network, source, targets, imitation, trajectories)

    def loader_roll_in(self, oracle: Oracle, vocabulary: Sequence[str], training: bool) -> RollIn:
        """What makes trajectories in the data loader, from an oracle that needs no model."""
        return partial(roll_in_batch, oracle, vocabulary)

    @staticmethod
    def measure(targets: Tensor, *trajectories: Tensor) -> TreeMeasures:
        slots, actions = trajectories
        return TreeMeasures((actions != PAD).sum(1), *depths_and_spans(slots, actions))

    @torch.no_grad()
    def load_word_vectors(self, symbols: list[str]) -> int:
        """Start from --decoder-embed-path, scaled to the length of fresh vectors. Returns how many it had."""
        assert self.embed_path is not None
        weight = self.network.embedding.weight
        index, dim = {symbol: number for number, symbol in enumerate(symbols)}, weight.size(1)
        found = {}
        for number, line in enumerate(read_lines(self.embed_path), start=1):
            word, *values = line.rstrip().split(" ")
            if word not in index or (number == 1 and len(values) == 1 and dim > 1):  # word2vec's header
                continue
            try:
                vector = torch.tensor([float(value) for value in values])
            except ValueError:
                continue  # GloVe has a few words with spaces in them
            if len(vector) != dim or not vector.isfinite().all():
                raise UserError(
                    f"{self.embed_path}, line {number}: --decoder-embed-dim asks for {dim} numbers"
                )
            found[index[word]] = vector
        if not found:
            raise UserError(f"--decoder-embed-path {self.embed_path} has no word of the dictionary")
        vectors = torch.stack(list(found.values()))
        weight[list(found)] = (vectors / vectors.norm(dim=1).mean().clamp(min=1e-8)).to(weight)
        return len(found)
