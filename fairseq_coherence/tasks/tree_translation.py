"""--task tree_translation: translate, with or without a template for the target."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairseq.tasks import register_task

from fairseq_coherence.data.templates import GAP_MARK, TEMPLATE_ORDER_HELP, tokenise_template
from fairseq_coherence.data.tree_dataset import Sentences, TreeDataset
from fairseq_coherence.errors import UserError
from fairseq_coherence.flags import option
from fairseq_coherence.tasks.tree_base import moses
from fairseq_coherence.tasks.tree_conditional import ConditionalTreeConfig, ConditionalTreeTask
from fairseq_coherence.tasks.tree_generator import Prompt
from fairseq_coherence.tree.search.constraints import GAP
from fairseq_coherence.tree.structure import EDGE

SEPARATOR = "|||"  # stands for the tab on an `S-` line


@dataclass
class TreeTranslationConfig(ConditionalTreeConfig):
    target_lang: str = field(default="", metadata={"help": "target language", "argparse_alias": "-t"})
    template_order: str = option("any", TEMPLATE_ORDER_HELP)


@register_task("tree_translation", dataclass=TreeTranslationConfig)
class TreeTranslationTask(ConditionalTreeTask):
    """In `src_tokens`, a typed template follows its source's end symbol, in the source's dictionary."""

    name = "tree_translation"
    source_kind = "sequence"
    _target_tokenizer: Any = None
    _bpe: Any = None

    def languages(self) -> tuple[str, str]:
        given = self.cfg.source_lang, self.cfg.target_lang
        if not all(given):
            names = {path.name.split(".")[-3] for path in Path(self.cfg.data).glob("*.*-*.*.idx")}
            pairs = {tuple(name.split("-")) for name in names if name.count("-") == 1}
            pairs |= {pair[::-1] for pair in pairs if any(given)}
            fitting = [pair for pair in pairs if all(g in ("", p) for g, p in zip(given, pair, strict=True))]
            if len(fitting) != 1:
                raise UserError(
                    f"cannot tell the language pair of {self.cfg.data}: give --source-lang and --target-lang"
                )
            self.cfg.source_lang, self.cfg.target_lang = fitting[0]
        return self.cfg.source_lang, self.cfg.target_lang

    def dictionary_paths(self) -> dict[str, Path]:
        source, target = self.languages()
        return {
            "source": Path(self.cfg.data, f"dict.{source}.txt"),
            "target": Path(self.cfg.data, f"dict.{target}.txt"),
        }

    def load_dataset(self, split: str, combine: bool = False, task_cfg: Any = None, **kwargs: Any) -> None:
        source, target = self.languages()
        stem = Path(self.cfg.data, f"{split}.{source}-{target}")
        reverse = stem.with_name(f"{split}.{target}-{source}")
        if not Path(f"{stem}.{source}.idx").exists() and Path(f"{reverse}.{source}.idx").exists():
            stem = reverse
        sources = Sentences(self.load_split(Path(f"{stem}.{source}"), "source"))
        if task_cfg is not None and not Path(f"{stem}.{target}.idx").exists():  # decoding needs no references
            self.datasets[split] = TreeDataset(sources, sources.sizes)
            return
        targets = Sentences(self.load_split(Path(f"{stem}.{target}"), "target"))
        if len(sources) != len(targets):
            raise UserError(
                f"{stem}.{source} has {len(sources)} lines, but {stem}.{target} has {len(targets)}"
            )
        self.datasets[split] = self.tree_dataset(sources, sources.sizes, targets, training=combine)

    def build_tokenizer(self, args: Any) -> Any:
        """A template is in the target language, so it needs a tokeniser of its own."""
        if getattr(args, "_name", None) == "moses":
            source, target = self.languages()
            self._target_tokenizer = moses(args, target, target)
            return moses(args, source, target)
        return super().build_tokenizer(args)

    def build_bpe(self, args: Any) -> Any:
        self._bpe = super().build_bpe(args)
        return self._bpe

    def parse_line(self, line: str, encode_fn: Any) -> list[int]:
        source, _, template = line.partition("\t")
        tokens = self.typed_ids(encode_fn(source), "source")
        if not template.strip():
            return tokens
        template = tokenise_template(template, self._encode_target if self._target_tokenizer else encode_fn)
        return [*tokens, EDGE, *self.typed_ids(f"{SEPARATOR} {template}", "source")]

    def read_prompt(self, tokens: list[int]) -> Prompt:
        end = tokens.index(EDGE)
        if end == len(tokens) - 1:
            return Prompt(tokens[:end], None if end else [])
        words = [self.source_dictionary[token] for token in tokens[end + 2 : -1]]
        return Prompt(
            tokens[:end], [GAP if word == GAP_MARK else self.typed_ids(word, "target")[0] for word in words]
        )

    def _encode_target(self, text: str) -> str:
        text = self._target_tokenizer.encode(text)
        return self._bpe.encode(text) if self._bpe else text
