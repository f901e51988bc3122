"""--task word_reordering: from a bag of words to their sentence."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from fairseq.tasks import register_task

from fairseq_coherence.data import corpus
from fairseq_coherence.data.tree_dataset import Bags, Sentences
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.flags import option
from fairseq_coherence.tasks.tree_base import MonolingualTreeTask
from fairseq_coherence.tasks.tree_conditional import ConditionalTreeConfig, ConditionalTreeTask
from fairseq_coherence.tasks.tree_generator import Prompt
from fairseq_coherence.tree.structure import EDGE, UNKNOWN


@dataclass
class WordReorderingConfig(ConditionalTreeConfig):
    use_all_words: bool = option(False, "decode only permutations of the input")


@register_task("word_reordering", dataclass=WordReorderingConfig)
class WordReorderingTask(MonolingualTreeTask, ConditionalTreeTask):
    name = "word_reordering"
    source_kind = "bag"

    def load_dataset(self, split: str, combine: bool = False, task_cfg: Any = None, **kwargs: Any) -> None:
        sentences = Sentences(self.load_split(self.split_prefix(split), "target"))
        if task_cfg is not None:  # only decoding passes it
            self._restore_unknown_words(sentences, Path(self.cfg.data, f"{split}.txt"))
        self.datasets[split] = self.tree_dataset(Bags(sentences, self._rank), sentences.sizes, sentences)

    def parse_line(self, line: str, encode_fn: Any) -> list[int]:
        return self.typed_ids(encode_fn(line), "target")

    def read_prompt(self, tokens: list[int]) -> Prompt:
        bag = sorted(tokens[:-1], key=self._rank)
        return Prompt(bag, bag=bag if self.cfg.use_all_words or not bag else None)

    def _rank(self, word: int) -> tuple[int, str]:
        """An order that depends neither on how a bag was typed nor on what was typed before it."""
        return min(word, len(self._symbols["target"])), self.target_dictionary[word]

    def _restore_unknown_words(self, sentences: Sentences, path: Path) -> None:
        """`prepare dialogues` keeps each split's text, so unknown words can come back as written."""
        if not corpus.read_manifest(self.cfg.data) or not path.is_file():
            return
        lines, known = list(read_lines(path)), len(self._symbols["target"])
        if len(lines) != len(sentences):
            return
        for index, line in enumerate(lines):
            stored = sentences[index].tolist()
            if UNKNOWN in stored:
                ids = [*self.typed_ids(line, "target"), EDGE]
                if [word if word < known else UNKNOWN for word in ids] == stored:
                    sentences.restored[index] = torch.tensor(ids)
