"""`--task recipe_generation`: write a recipe's text from its title and ingredients."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.models import FairseqEncoderDecoderModel
from fairseq.tasks import register_task
from torch import Tensor

from fairseq_coherence.compat.lengths import FAIRSEQ_MAX_LEN_B, length_limit_is_unset
from fairseq_coherence.data import corpus
from fairseq_coherence.data.preparing import binarised_prefix
from fairseq_coherence.data.recipes import RecipeDataset
from fairseq_coherence.errors import UserError, require_range
from fairseq_coherence.recipes.source import parse_typed
from fairseq_coherence.tasks.base import CoherenceTask

Batching: Any = ChoiceEnum(["auto", "length", "random"])


@dataclass
class RecipeGenerationConfig(FairseqDataclass):
    data: str = field(default="", metadata={"help": "a corpus made by `fairseq-coherence prepare recipes`"})
    batching: Batching = field(
        default="auto",
        metadata={
            "help": "how training batches are grouped; auto is by length, or at random for scst_teacher"
        },
    )


@register_task("recipe_generation", dataclass=RecipeGenerationConfig)
class RecipeGenerationTask(CoherenceTask):
    name = "recipe_generation"
    criterions = ("cross_entropy", "scheduled_sampling", "scst_teacher", "label_smoothed_cross_entropy")

    def __init__(self, cfg: RecipeGenerationConfig, **kwargs: Any) -> None:
        super().__init__(cfg)
        self.mix_lengths = str(cfg.batching) == "random"

    def dictionary_paths(self) -> dict[str, Path]:
        if corpus.read_manifest(self.cfg.data).get("kind") != "recipes":
            raise UserError(f"{self.cfg.data} was not made by `fairseq-coherence prepare recipes`")
        return {side: Path(self.cfg.data, f"dict.{side}.txt") for side in ("source", "target")}

    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        source = self.load_split(binarised_prefix(self.cfg.data, split, "source"), "source")
        target = self.load_split(binarised_prefix(self.cfg.data, split, "target"), "target")
        self.datasets[split] = RecipeDataset(
            source,
            source.sizes,
            self.source_dictionary,
            target,
            target.sizes,
            self.target_dictionary,
            shuffle=split == "train",
        )
        if split == "train":
            self.datasets[split].mix_lengths = self.mix_lengths
            self.state.merge_state_dict({"longest_text": int(target.sizes.max())})

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        # fairseq's older models expect the translation task's flags. Its LSTM has no limit without them.
        if isinstance(cfg, Namespace) and not cfg._name.startswith("lstm"):
            for name in ("max_source_positions", "max_target_positions"):
                vars(cfg).setdefault(name, 1024)
        model = super().build_model(cfg, from_checkpoint)
        if not isinstance(model, FairseqEncoderDecoderModel):
            raise UserError(f"--arch {cfg._name} does not fit --task recipe_generation: try recipe_gru")
        return model

    def build_criterion(self, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        # Rollouts are as long as they like, so grouping saves little. And a batch of short references
        # alone would push every text to be shorter, and the next batch longer.
        self.mix_lengths |= str(self.cfg.batching) == "auto" and getattr(cfg, "_name", None) == "scst_teacher"
        return super().build_criterion(cfg, *args, **kwargs)

    def build_generator(self, models: list[Any], args: Any, *more: Any, **kwargs: Any) -> Any:
        if getattr(args, "print_alignment", None) and any(hasattr(m.decoder, "network") for m in models):
            raise UserError("--print-alignment needs attention over the source, which this --arch lacks")
        require_range(args, "beam", 1)
        require_range(args, "temperature", 1e-6)
        require_range(args, "sampling_topk", -1, len(self.target_dictionary))
        generator = super().build_generator(models, args, *more, **kwargs)
        if length_limit_is_unset(args):
            longest = self.state.state_dict.get("longest_text", 0)
            generator.max_len_b = max(FAIRSEQ_MAX_LEN_B, longest * 3 // 2)
        return generator

    def get_interactive_tokens_and_lengths(
        self, lines: list[str], encode_fn: Callable[[str], str]
    ) -> tuple[list[Tensor], list[int]]:
        # Not through encode_fn: typed text is cleaned as the corpus was, and Moses would escape the bar.
        tokens = [corpus.encode(parse_typed(line), self.source_dictionary) for line in lines]
        return tokens, [len(ids) for ids in tokens]

    def build_dataset_for_inference(
        self, src_tokens: list[Tensor], src_lengths: list[int], constraints: Tensor | None = None
    ) -> RecipeDataset:
        return RecipeDataset(
            src_tokens,
            src_lengths,
            self.source_dictionary,
            tgt_dict=self.target_dictionary,
            constraints=constraints,
            shuffle=False,
        )
