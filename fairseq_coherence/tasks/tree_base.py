"""What the three tree tasks share: oracles and policies for the criterions, typed lines, and decoding."""

import logging
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, Optional

import numpy as np
import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.models import ARCH_MODEL_REGISTRY
from omegaconf import II, MISSING
from torch import Tensor

from fairseq_coherence.compat.run_config import run_setting
from fairseq_coherence.data.tree_dataset import RollIn, Sentences, Sources, TreeDataset
from fairseq_coherence.decoding.tree_generator import Prompt, Rescoring, SearchSettings, TreeGenerator
from fairseq_coherence.decoding.tree_searches import search_for
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.checkpoints import saved_settings, taught_oracle
from fairseq_coherence.flags import option
from fairseq_coherence.models.tree_base import DefaultOrder, TreeModel
from fairseq_coherence.policy.protocol import Policy
from fairseq_coherence.policy.within import PolicyWithin
from fairseq_coherence.tasks.protocol import PolicyTask, Role
from fairseq_coherence.tasks.tree_typing import TypedWordsTask
from fairseq_coherence.text.subwords import Vocabulary
from fairseq_coherence.tree.imitation import Imitation
from fairseq_coherence.tree.networks.base import SourceKind
from fairseq_coherence.tree.oracles import COMMON_WORDS, Oracle, find_oracle
from fairseq_coherence.tree.structure import EDGE, GAP

logger = logging.getLogger(__name__)


@dataclass
class TreeTaskConfig(FairseqDataclass):
    data: str = option(MISSING, "the corpus folder")
    # Not None by default: Moses shares the flag, and fairseq crashes on giving it None.
    source_lang: str = field(default="", metadata={"help": "source language", "argparse_alias": "-s"})
    max_source_positions: int = option(1024, "most tokens in a source, a bag or a template")
    max_target_positions: int = option(1024, "most tokens in a target")
    end_threshold: Optional[float] = option(
        None,
        "decoding closes a slot when the end head's probability passes this (as training tuned it, or 0.5)",
    )
    seed: int = II("common.seed")


class TreeTask(TypedWordsTask, PolicyTask):
    source_kind: ClassVar[SourceKind]
    criterions = ("coaching_kl", "scst_teacher")
    left_to_right = False

    def __init__(self, cfg: TreeTaskConfig, **kwargs: Any) -> None:
        super().__init__(cfg, **kwargs)
        self.loader_oracle: Oracle | None = None  # see `precompute_trajectories`
        self.supervised_oracle = find_oracle("coaching")  # of self-critical training
        self.default_order = DefaultOrder()  # the model's, once it is built
        self.chooses_oracle = False  # under --oracle auto
        self.chosen_oracle: str | None = None  # what --oracle auto has settled on
        self._loader_roll_in: Callable[[Oracle, Sequence[str], bool], RollIn] | None = None  # the model's
        self._commonest_words: Sequence[int] | None = None
        self._longest_target = 0  # of the training set
        self._writes_chains = False  # whether a checkpoint was taught to write from left to right
        self._has_criterion = False
        self._generator: TreeGenerator | None = None
        self._lines_read = 0
        self._warns_of_templates = False

    @classmethod
    def training_defaults(cls, typed: Namespace) -> str:
        """Without --optimizer, also the settings of docs/results.md. A wider model gets a lower rate."""
        flags = [super().training_defaults(typed)]
        if typed.batch_size is None and typed.max_tokens is None:
            flags.append("--batch-size 64")
        if typed.optimizer is not None or typed.criterion == "scst_teacher":
            return " ".join(flags)
        rate = 3e-3 * 128 / max(typed.decoder_embed_dim or 256, 128)
        flags.append(f"--optimizer adam --adam-betas (0.9,0.98) --clip-norm 1 --lr {rate:.3g}")
        if typed.lr_scheduler is None and typed.max_update:
            flags.append(f"--lr-scheduler polynomial_decay --total-num-update {typed.max_update}")
            flags.append(f"--warmup-updates {min(200, typed.max_update // 2)}")
        elif typed.lr_scheduler is None:
            flags.append("--lr-scheduler inverse_sqrt --warmup-updates 200")
        return " ".join(flags)

    @property
    def uses_all_words(self) -> bool:
        """Whether every output is a permutation of its input."""
        return False

    @property
    def is_choosing_oracle(self) -> bool:
        return self.chooses_oracle and self.chosen_oracle is None

    @property
    def validation_split(self) -> str:
        return run_setting(self, "dataset.valid_subset", "valid").split(",")[0]

    def read_prompt(self, tokens: list[int]) -> Prompt:
        """What a row of `src_tokens` asks for."""
        raise NotImplementedError

    def parse_line(self, line: str, encode_fn: Callable[[str], str]) -> list[int]:
        """A typed line as `src_tokens`, without the last end symbol."""
        raise NotImplementedError

    def trained_symbols(self, role: str) -> list[str]:
        role = role if role in self.dictionaries else "target"
        return self._symbols[role]

    @cached_property
    def subword_scheme(self) -> str | None:
        """The value of --post-process that joins the target's subwords, if it has any."""
        vocabulary = Vocabulary(self.trained_symbols("target"))
        if vocabulary.marks_starts:
            return "sentencepiece"
        return "subword_nmt" if vocabulary.marks_continuations else None

    def max_positions(self) -> tuple[int, int]:
        return self.cfg.max_source_positions, self.cfg.max_target_positions

    def state_dict(self) -> dict[str, Any]:
        own = {"commonest_words": list(self._commonest_words or ()), "longest_target": self._longest_target}
        return {**super().state_dict(), **own, "chosen_oracle": self.chosen_oracle}

    def resume(self, state_dict: dict[str, Any]) -> None:
        """Take up what a run had decided. One that only starts from its checkpoint is given nothing."""
        self.chosen_oracle = state_dict.get("chosen_oracle")

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.resume(state_dict)
        self._longest_target = max(self._longest_target, state_dict.get("longest_target", 0))
        if self._commonest_words is None:  # older checkpoints have none, and were not trained with `phrases`
            self._commonest_words = state_dict.get("commonest_words") or find_oracle("phrases").commonest

    def check_checkpoint(self, path: str, state: dict[str, Any]) -> None:
        super().check_checkpoint(path, state)
        taught = saved_settings(state, "criterion")
        oracles = taught_oracle(state), taught.get("oracle_prior"), taught.get("supervised_oracle")
        self._writes_chains |= "left_right" in oracles

    # Training

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> TreeModel:
        name = getattr(cfg, "_name", None) or getattr(cfg, "arch", None)
        if name in ARCH_MODEL_REGISTRY and not issubclass(ARCH_MODEL_REGISTRY[name], TreeModel):
            raise UserError(
                f"--arch {name} does not fit --task {self.name}: "
                "use insertion_tree, tree_lstm or tree_transformer"
            )
        model = super().build_model(cfg, from_checkpoint)
        self._loader_roll_in = model.loader_roll_in
        self.default_order = model.default_order
        if model.embed_path and not from_checkpoint:
            found = model.load_word_vectors(self.trained_symbols("target"))
            logger.info(f"{model.embed_path} has {found} of the {len(self.trained_symbols('target'))} words")
        return model

    def build_criterion(self, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        self._has_criterion = True
        return super().build_criterion(cfg, *args, **kwargs)

    def is_decoding(self, task_cfg: Any) -> bool:
        """Whether `load_dataset` was called to decode. fairseq-validate passes `task_cfg` too."""
        return task_cfg is not None and not self._has_criterion

    def find_oracle(self, name: str, flag: str = "--oracle") -> Oracle:
        """The oracle of that name, knowing the commonest words of the training targets."""
        oracle = find_oracle(name, flag)
        if self._commonest_words is None:  # a joined dictionary's order counts the source's words too
            self._commonest_words = self.load_targets(self.train_subset, True).commonest_words(COMMON_WORDS)
        return replace(oracle, commonest=tuple(self._commonest_words))

    def precompute_trajectories(self, oracle: Oracle | None) -> None:
        self.loader_oracle = oracle

    def supervise_with(self, name: str, depth_cost: float = 0.0) -> None:
        oracle = self.find_oracle(name, "--supervised-oracle")
        self.supervised_oracle = replace(oracle, depth_cost=depth_cost) if oracle.uses_policy else oracle
        self.precompute_trajectories(None if oracle.uses_policy else oracle)

    def word_reader(self, role: Role) -> Vocabulary | None:
        has_words = role == "target" or self.source_kind != "none"
        return Vocabulary(self.trained_symbols(role)) if has_words else None

    def rollout_policy(self, model: Any, sample: dict[str, Any]) -> Policy:
        source, targets = sample["net_input"]["src_tokens"], sample["target"]

        def likelihood_loss() -> tuple[Tensor, int]:
            # Coaching on the policy's own roll-in keeps whatever order coaching has taught it.
            oracle = self.supervised_oracle
            imitation = Imitation(oracle, vocabulary=self.trained_symbols("target"))
            trajectories = None if oracle.uses_policy else tuple(sample["trajectories"])
            losses, *rolled_in = model(source, targets, imitation, trajectories)
            return losses.sum(), max(int(model.measure(targets, *rolled_in).actions.sum()), 1)

        use_all_words = self.uses_all_words
        policy = model.policy_type(
            model.network, source, likelihood_loss, self.end_threshold([model]), use_all_words
        )
        # A bag may hold unknown words, which must then be placed.
        return policy if use_all_words else PolicyWithin(policy, model.network.without_unknown_word)

    def load_targets(self, split: str, combine: bool) -> Sentences:
        raise NotImplementedError

    def tree_dataset(
        self, sources: Sources, sizes: Sequence[int] | np.ndarray, targets: Sentences, split: str = ""
    ) -> TreeDataset:
        if split == self.train_subset:
            self._longest_target = int(targets.sizes.max(initial=0))
        roll_in = None
        if self.loader_oracle is not None and self._loader_roll_in is not None:
            symbols = self.trained_symbols("target")
            roll_in = self._loader_roll_in(self.loader_oracle, symbols, split == self.train_subset)
        return TreeDataset(sources, sizes, targets, roll_in, self.cfg.seed)

    def filter_indices_by_size(
        self,
        indices: np.ndarray,
        dataset: TreeDataset,
        max_positions: Any = None,
        ignore_invalid_inputs: bool = False,
    ) -> np.ndarray:
        _, too_long = dataset.filter_indices_by_size(indices, max_positions)
        if too_long and not ignore_invalid_inputs:
            first = min(too_long)
            raise UserError(
                f"line {first + 1} (sample {first}) has {dataset.num_tokens(first)} tokens, which is over "
                "--max-source-positions, --max-target-positions or --max-tokens. "
                "Raise the limit, or pass --skip-invalid-size-inputs-valid-test."
            )
        return super().filter_indices_by_size(indices, dataset, max_positions, ignore_invalid_inputs)

    # Decoding

    def end_threshold(self, models: Sequence[TreeModel], settings: SearchSettings | None = None) -> float:
        """--end-threshold, or else what training tuned for this search. Samples and scores get 0.5."""
        threshold = self.cfg.end_threshold
        if threshold is None:
            if settings is None or settings.sampling or settings.score_reference or self.uses_all_words:
                return 0.5
            return fmean(model.tuned_end_threshold(settings.beam) for model in models)
        if not 0 < threshold < 1:
            raise UserError("--end-threshold must lie between 0 and 1")
        if threshold != 0.5 and not models[0].network.options.end_head:
            raise UserError("--end-threshold needs a model trained with --end-head on")
        return threshold

    def gap_threshold(self, models: Sequence[TreeModel], settings: SearchSettings) -> float | None:
        """The end threshold around a template's words, in translation. With None, no draft is tried."""
        if self.source_kind != "sequence":
            return None
        if models[0].template_rate is None:
            return None if getattr(self.cfg, "template_order", None) else self.end_threshold(models, settings)
        tuned = fmean(model.tuned_end_threshold(settings.beam, in_gaps=True) for model in models)
        return self.cfg.end_threshold or tuned

    def places_fixed_words_first(self) -> bool:
        """--template-order. A left-to-right policy never learned to write on a word's left."""
        order = getattr(self.cfg, "template_order", None)
        if order not in (None, "any", "fixed_first"):
            raise UserError(f"--template-order takes any or fixed_first, not {order}")
        return not self._writes_chains if order is None else order == "fixed_first"

    def build_generator(
        self, models: Sequence[TreeModel], args: Any, *more: Any, **unused: Any
    ) -> TreeGenerator:
        search_for([model.network for model in models])
        settings = SearchSettings.from_flags(args)
        self._generator = TreeGenerator(
            self.trained_symbols("target"),
            settings,
            self.read_prompt,
            max_words=self.cfg.max_target_positions - 1,
            longest_target=self._longest_target,
            end_threshold=self.end_threshold(models, settings),
            fixed_first=self.places_fixed_words_first(),
            find_oracle=self.find_oracle,
            rescoring=self.build_rescoring(settings),
            gap_threshold=self.gap_threshold(models, settings),
        )
        self._lines_read = 0
        self._warns_of_templates = any(model.template_rate == 0 for model in models)
        return self._generator

    def build_rescoring(self, settings: SearchSettings) -> Rescoring | None:
        return None

    def build_dataset_for_inference(
        self, src_tokens: list[Tensor], src_lengths: list[int], **unused: Any
    ) -> TreeDataset:
        return TreeDataset(src_tokens, src_lengths)

    # Typed lines

    def get_interactive_tokens_and_lengths(
        self, lines: list[str], encode_fn: Callable[[str], str]
    ) -> tuple[list[Tensor], list[int]]:
        rows, lengths = [], []
        for line in lines:
            self._lines_read += 1
            place = f"line {self._lines_read}"
            self._refuse_if_long(len(line.split()), place)  # before the tokeniser spends time on it
            tokens = [*self.parse_line(line, encode_fn), EDGE]
            prompt = self.read_prompt(tokens)
            length = len(prompt.source) + len(prompt.template or ())
            self._refuse_if_long(length, place)
            if self._generator is not None:
                self._generator.warn_if_over_limit(prompt, place)
            if self._warns_of_templates and prompt.required_words and GAP in (prompt.template or ()):
                logger.warning(
                    f"{place} has a template, but the model saw none: train it with --template-rate"
                )
                self._warns_of_templates = False
            rows.append(torch.tensor(tokens))
            lengths.append(length + 1)
        return rows, lengths

    def _refuse_if_long(self, tokens: int, place: str) -> None:
        if tokens >= self.cfg.max_source_positions:
            raise UserError(
                f"{place} has {tokens} tokens, but --max-source-positions {self.cfg.max_source_positions} "
                "allows fewer"
            )


class MonolingualTreeTask(TreeTask):
    """A corpus of `fairseq-preprocess --only-source`, under any of the three names that it may use."""

    def dictionary_paths(self) -> dict[str, Path]:
        folder, language = Path(self.cfg.data), self._language()
        return {"target": folder / (f"dict.{language}.txt" if language else "dict.txt")}

    def split_prefix(self, split: str) -> Path:
        folder, language = Path(self.cfg.data), self._language()
        found = sorted(folder.glob(f"{split}.*-*.{language}.idx")) if language else []
        return found[0].with_suffix("") if found else folder / split

    def load_targets(self, split: str, combine: bool) -> Sentences:
        return Sentences(self.load_split(self.split_prefix(split), "target", combine))

    def languages(self) -> tuple[str, str]:
        language = self.cfg.source_lang or self._language() or "en"
        return language, language

    def _language(self) -> str | None:
        """The language in the files' names, if they have one."""
        folder = Path(self.cfg.data)
        if (folder / "dict.txt").exists():
            return None
        if self.cfg.source_lang:
            return self.cfg.source_lang
        languages = sorted({path.name.split(".")[-2] for path in folder.glob("*.*-*.*.idx")})
        if len(languages) > 1:
            raise UserError(f"{folder} holds {' and '.join(languages)}: choose one with --source-lang")
        return languages[0] if languages else None
