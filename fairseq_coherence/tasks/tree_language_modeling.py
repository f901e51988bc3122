"""--task tree_language_modeling: free samples, and templates to fill."""

from dataclasses import dataclass
from typing import Any, Optional

import torch
from fairseq.tasks import register_task

from fairseq_coherence.data.templates import GAP_MARK, TEMPLATE_ORDER_HELP
from fairseq_coherence.data.tree_dataset import TreeDataset
from fairseq_coherence.data.typed_words import TypedTemplate
from fairseq_coherence.decoding.generation_flags import flags_without_input
from fairseq_coherence.decoding.tree_generator import Prompt, TreeGenerator
from fairseq_coherence.errors import UserError
from fairseq_coherence.flags import option
from fairseq_coherence.tasks.tree_base import MonolingualTreeTask, TreeTaskConfig
from fairseq_coherence.tree.structure import EDGE, GAP

MAX_SAMPLES = 10_000_000


@dataclass
class TreeLanguageModelingConfig(TreeTaskConfig):
    num_samples: Optional[int] = option(
        None, "how many to draw; by default, one for each line of --gen-subset"
    )
    template_order: Optional[str] = option(None, TEMPLATE_ORDER_HELP)


@register_task("tree_language_modeling", dataclass=TreeLanguageModelingConfig)
class TreeLanguageModelingTask(MonolingualTreeTask):
    name = "tree_language_modeling"
    source_kind = "none"

    def load_dataset(self, split: str, combine: bool = False, task_cfg: Any = None, **kwargs: Any) -> None:
        free = torch.tensor([self.typed.template_id(TypedTemplate((GAP,)), GAP_MARK), EDGE])
        count = self.cfg.num_samples
        if count is not None and self.is_decoding(task_cfg):
            if not 1 <= count <= MAX_SAMPLES:
                raise UserError(f"--num-samples must be from 1 to {MAX_SAMPLES:,}")
            # Batched as if typical sentences were their sources, so that --max-tokens bounds the work.
            self.datasets[split] = TreeDataset([free] * count, [20] * count)
            return
        sentences = self.load_targets(split, combine)
        self.datasets[split] = self.tree_dataset(
            [free] * len(sentences), [len(free)] * len(sentences), sentences, split
        )

    def build_generator(self, models: Any, args: Any, *more: Any, **kwargs: Any) -> TreeGenerator:
        if self.datasets:  # as in fairseq-generate, which has no templates
            args = flags_without_input(args)
        return super().build_generator(models, args, **kwargs)

    def get_interactive_tokens_and_lengths(self, lines: list[str], encode_fn: Any) -> Any:
        if self.cfg.num_samples is not None:
            raise UserError(
                "--num-samples is for fairseq-generate. For N samples a line: --sampling --beam N --nbest N"
            )
        return super().get_interactive_tokens_and_lengths(lines, encode_fn)

    def parse_line(self, line: str, encode_fn: Any) -> list[int]:
        return [self.typed_template(line, encode_fn)]

    def read_prompt(self, tokens: list[int]) -> Prompt:
        # Ids that a program put together itself are a template too.
        template = self.typed.template(tokens[0]) or TypedTemplate(
            tuple(GAP if self.target_dictionary[token] == GAP_MARK else token for token in tokens[:-1])
        )
        return Prompt([], list(template.items), respellings=template.respellings)
