"""--task tree_translation: translate, with or without a template for the target."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

from fairseq.tasks import register_task

from fairseq_coherence.data.templates import GAP_MARK, TEMPLATE_ORDER_HELP
from fairseq_coherence.data.tree_dataset import Sentences, TreeDataset
from fairseq_coherence.data.typed_words import TypedTemplate
from fairseq_coherence.decoding.tree_generator import Prompt, Rescoring, SearchSettings
from fairseq_coherence.decoding.tree_rescoring import Rescorer
from fairseq_coherence.errors import UserError, require_range
from fairseq_coherence.flags import option
from fairseq_coherence.tasks.tree_conditional import ConditionalTreeConfig, ConditionalTreeTask

logger = logging.getLogger(__name__)

SEPARATOR = "|||"  # stands for the tab on an `S-` line
RESCORE_WEIGHT = 0.7


@dataclass
class TreeTranslationConfig(ConditionalTreeConfig):
    target_lang: str = field(default="", metadata={"help": "target language", "argparse_alias": "-t"})
    template_order: Optional[str] = option(None, TEMPLATE_ORDER_HELP)
    rescorer: str = option(
        "", "a left-to-right checkpoint on the same corpus, which reranks the beam in one pass"
    )
    rescore_weight: Optional[float] = option(
        None, f"the rescorer's share of a candidate's score; the policy has the rest ({RESCORE_WEIGHT})"
    )


@register_task("tree_translation", dataclass=TreeTranslationConfig)
class TreeTranslationTask(ConditionalTreeTask):
    """In `src_tokens`, a typed template is one id after the source's words."""

    name = "tree_translation"
    source_kind = "sequence"

    def __init__(self, cfg: Any, **kwargs: Any) -> None:
        super().__init__(cfg, **kwargs)
        # By path, since Python callers build a generator for each call.
        self._rescorers: dict[str, Rescorer] = {}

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
        source_prefix, target_prefix = self._prefixes(split)
        sources = Sentences(self.load_split(source_prefix, "source", combine))
        if self.is_decoding(task_cfg) and not Path(f"{target_prefix}.idx").exists():  # it needs no references
            self.datasets[split] = TreeDataset(sources, sources.sizes)
            return
        targets = self.load_targets(split, combine)
        if len(sources) != len(targets):
            raise UserError(
                f"{source_prefix} has {len(sources)} lines, but {target_prefix} has {len(targets)}"
            )
        self.datasets[split] = self.tree_dataset(sources, sources.sizes, targets, split)

    def load_targets(self, split: str, combine: bool) -> Sentences:
        return Sentences(self.load_split(self._prefixes(split)[1], "target", combine))

    def build_rescoring(self, settings: SearchSettings) -> Rescoring | None:
        path, weight = self.cfg.rescorer, self.cfg.rescore_weight
        if not path:
            if weight is not None:
                raise UserError("--rescore-weight needs --rescorer")
            return None
        if weight is not None:
            require_range(self.cfg, "rescore_weight", 0, 1)
        if settings.beam == 1 or settings.score_reference:
            raise UserError(
                "--rescorer chooses among candidates: it needs --beam 2 or more, and no --score-reference"
            )
        if path not in self._rescorers:
            symbols = [self.trained_symbols(role) for role in ("source", "target")]
            self._rescorers[path] = Rescorer(path, self.cfg.data, symbols)
        return Rescoring(self._rescorers[path].log_probs, RESCORE_WEIGHT if weight is None else weight)

    def parse_line(self, line: str, encode_fn: Any) -> list[int]:
        source, _, template = line.partition("\t")
        if GAP_MARK in source:
            logger.warning(f"the source {source[:60]!r} holds {GAP_MARK}: a template must follow a tab")
        tokens = self.typed_ids(encode_fn(source), "source")
        return [*tokens, self.typed_template(template, encode_fn, SEPARATOR)] if template.strip() else tokens

    def read_prompt(self, tokens: list[int]) -> Prompt:
        words = tokens[:-1]
        template = self.typed.template(words[-1]) if words else TypedTemplate(())  # no source, no words
        if template is None:
            return Prompt(words)
        return Prompt(words[:-1], list(template.items), respellings=template.respellings)

    def _prefixes(self, split: str) -> tuple[Path, Path]:
        """Of the split's source and target files. A corpus serves both directions."""
        source, target = self.languages()
        stem = Path(self.cfg.data, f"{split}.{source}-{target}")
        reverse = stem.with_name(f"{split}.{target}-{source}")
        if not Path(f"{stem}.{source}.idx").exists() and Path(f"{reverse}.{source}.idx").exists():
            stem = reverse
        return Path(f"{stem}.{source}"), Path(f"{stem}.{target}")
