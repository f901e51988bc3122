"""--task word_reordering: from a bag of words to their sentence."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from fairseq.tasks import register_task

from fairseq_coherence.data import corpus
from fairseq_coherence.data.tree_dataset import Bags, Sentences, TreeDataset
from fairseq_coherence.decoding.tree_generator import Prompt
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.flags import switch
from fairseq_coherence.tasks.tree_base import MonolingualTreeTask
from fairseq_coherence.tasks.tree_conditional import ConditionalTreeConfig, ConditionalTreeTask
from fairseq_coherence.tree.structure import EDGE, UNKNOWN


@dataclass
class WordReorderingConfig(ConditionalTreeConfig):
    use_all_words: str = field(
        default="on",
        metadata={
            "help": "on: write every word of the input, once. off: write freely, as the paper does",
            "argparse_const": "on",
        },
    )


@register_task("word_reordering", dataclass=WordReorderingConfig)
class WordReorderingTask(MonolingualTreeTask, ConditionalTreeTask):
    name = "word_reordering"
    source_kind = "bag"

    @property
    def uses_all_words(self) -> bool:
        return switch(self.cfg, "use_all_words")

    def load_dataset(self, split: str, combine: bool = False, task_cfg: Any = None, **kwargs: Any) -> None:
        sentences = as_written = self.load_targets(split, combine)
        if self.is_decoding(task_cfg) or split != self.train_subset:
            as_written = self._with_unknown_words(sentences, self.shard_names(split, combine))
        for_decoding = TreeDataset(Bags(as_written, self._rank), sentences.sizes, as_written)
        if self.is_decoding(task_cfg):
            self.datasets[split] = for_decoding
            return
        dataset = self.tree_dataset(Bags(sentences, self._rank), sentences.sizes, sentences, split)
        dataset.for_decoding = for_decoding if as_written.restored else None
        self.datasets[split] = dataset

    def parse_line(self, line: str, encode_fn: Any) -> list[int]:
        return self.typed_ids(encode_fn(line), "target")

    def read_prompt(self, tokens: list[int]) -> Prompt:
        bag = sorted(tokens[:-1], key=self._rank)
        return Prompt(bag, bag=bag if self.uses_all_words or not bag else None)

    def _rank(self, word: int) -> tuple[int, str]:
        """An order that depends neither on how a bag was typed nor on what was typed before it."""
        return min(word, len(self._symbols["target"])), self.target_dictionary[word]

    def _with_unknown_words(self, sentences: Sentences, names: list[str]) -> Sentences:
        """`prepare dialogues` keeps each split's text, so unknown words can come back as written."""
        paths = [Path(self.cfg.data, f"{name}.txt") for name in names]
        if not corpus.read_manifest(self.cfg.data) or not all(path.is_file() for path in paths):
            return sentences
        lines = [line for path in paths for line in read_lines(path, encoding="utf-8")]
        known, restored = len(self._symbols["target"]), {}
        for index, line in enumerate(lines if len(lines) == len(sentences) else ()):
            stored = sentences[index].tolist()
            if UNKNOWN in stored:
                ids = [*self.typed_ids(line, "target"), EDGE]
                if [word if word < known else UNKNOWN for word in ids] == stored:
                    restored[index] = torch.tensor(ids)
        return Sentences(sentences.indexed, restored)
