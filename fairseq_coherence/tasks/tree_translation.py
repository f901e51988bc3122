"""--task tree_translation: translate, with or without a template for the target."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

from fairseq.tasks import register_task
from omegaconf import OmegaConf

from fairseq_coherence.data.templates import GAP_MARK, TEMPLATE_ORDER_HELP, tokenise_template
from fairseq_coherence.data.tree_dataset import Sentences, TreeDataset
from fairseq_coherence.errors import UserError
from fairseq_coherence.generators.tree_generator import Prompt
from fairseq_coherence.models.tree_base import option
from fairseq_coherence.tasks.tree_conditional import ConditionalTreeConfig, ConditionalTreeTask
from fairseq_coherence.tree.constraints import GAP
from fairseq_coherence.tree.structure import EDGE

SEPARATOR = "|||"  # stands for the tab on an `S-` line


@dataclass
class TreeTranslationConfig(ConditionalTreeConfig):
    source_lang: Optional[str] = field(
        default=None, metadata={"help": "source language", "argparse_alias": "-s"}
    )  # noqa: UP045
    target_lang: Optional[str] = field(
        default=None, metadata={"help": "target language", "argparse_alias": "-t"}
    )  # noqa: UP045
    template_order: str = option("any", TEMPLATE_ORDER_HELP)


@register_task("tree_translation", dataclass=TreeTranslationConfig)
class TreeTranslationTask(ConditionalTreeTask):
    """A typed template follows its source in `src_tokens`, after an end symbol, in the source's dictionary."""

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
            fitting = [
                pair for pair in pairs if all(g in (None, p) for g, p in zip(given, pair, strict=True))
            ]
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
        self.datasets[split] = self.tree_dataset(sources, sources.sizes, targets)

    def build_tokenizer(self, args: Any) -> Any:
        """Moses needs the languages, which fairseq passes on only from -s and -t. Templates are in the target's."""
        if args is None or getattr(args, "_name", None) != "moses":
            self._target_tokenizer = super().build_tokenizer(args)
            return self._target_tokenizer
        source, target = self.languages()
        args = {**args, "source_lang": source, "target_lang": target}
        self._target_tokenizer = super().build_tokenizer(OmegaConf.create({**args, "source_lang": target}))
        return super().build_tokenizer(OmegaConf.create(args))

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
