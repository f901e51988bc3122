"""What `recipe_generation` and `document_generation` share: all but how their sources are typed."""

import dataclasses
import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from fairseq import utils
from fairseq.data import Dictionary, data_utils
from fairseq.dataclass import ChoiceEnum
from fairseq.models import FairseqEncoderDecoderModel
from fairseq.sequence_scorer import SequenceScorer
from torch import Tensor

from fairseq_coherence.compat.lengths import FAIRSEQ_MAX_LEN_B, length_limit_is_unset
from fairseq_coherence.compat.run_config import run_setting
from fairseq_coherence.data import corpus
from fairseq_coherence.data.pretrained_text import PretrainedText
from fairseq_coherence.data.text_pairs import TextPairDataset
from fairseq_coherence.decoding.generation_flags import flags_without_input
from fairseq_coherence.decoding.guided_generator import GuideConfig, GuidedGenerator, with_guide
from fairseq_coherence.errors import UserError, flag
from fairseq_coherence.files.checkpoints import inspect_checkpoint
from fairseq_coherence.flags import option
from fairseq_coherence.models import recipe_gru
from fairseq_coherence.models.left_to_right import LeftToRightPolicy
from fairseq_coherence.models.pretrained import PretrainedModel
from fairseq_coherence.pretrained.blueprint import Blueprint
from fairseq_coherence.tasks.base import CoherenceTask
from fairseq_coherence.tasks.generation_sides import CorpusSides, PretrainedSides, Sides
from fairseq_coherence.tasks.protocol import PolicyTask, Role
from fairseq_coherence.text.subwords import WordReader

Batching: Any = ChoiceEnum(["auto", "length", "random"])

ADAPTERS_RATE = 1.5e-3


@dataclass
class GenerationTaskConfig(GuideConfig):
    data: str = option("", "a corpus made by `fairseq-coherence prepare recipes` or `prepare documents`")
    batching: Batching = option(
        "auto", "how training batches are grouped; auto is by length, or at random for scst_teacher"
    )


class GenerationTask(CoherenceTask, PolicyTask):
    """Write a text from left to right, in the corpus's words or in a pretrained model's own tokens.

    Attributes:
        corpus_kind: the `prepare` command that makes the task's corpora
        sides: turns texts into the model's ids and back
    """

    corpus_kind: ClassVar[str]
    criterions = ("cross_entropy", "scheduled_sampling", "scst_teacher", "label_smoothed_cross_entropy")
    prepares_typed_lines = True

    def __init__(self, cfg: GenerationTaskConfig, **kwargs: Any) -> None:
        super().__init__(cfg)
        self.mix_lengths = str(cfg.batching) == "random"
        self.sides: Sides = CorpusSides(self)
        # fairseq-generate takes the dictionaries before it loads the checkpoint that holds the tokeniser.
        first = utils.split_paths(run_setting(self, "common_eval.path", ""))[0]
        if os.path.isfile(first):
            self._adopt_tokenizer(inspect_checkpoint(first).get("task_state") or {})

    @classmethod
    def training_defaults(cls, typed: Namespace) -> str:
        """For adapters that learn from a reward, the settings of docs/results.md."""
        flags = [super().training_defaults(typed)]
        if typed.criterion == "scst_teacher" and typed.lora_rank:
            flags.append(f"--optimizer adam --lr {ADAPTERS_RATE} --clip-norm 1")
            if typed.lr_scheduler is None and typed.max_update:  # at a constant rate, old faults come back
                flags.append(f"--lr-scheduler polynomial_decay --total-num-update {typed.max_update}")
            if typed.batch_size is None and typed.max_tokens is None:
                flags.append("--batch-size 4")
        return " ".join(flags)

    def typed_source(self, line: str) -> str:
        """A typed line as a pretrained model reads it."""
        return line

    def typed_pair(self, record: dict[str, Any]) -> tuple[str, str]:
        """The source and the text, as a pretrained model reads them, of a record of SPLIT.jsonl."""
        raise NotImplementedError

    # The text's two sides

    def dictionary_paths(self) -> dict[str, Path]:
        if corpus.read_manifest(self.cfg.data).get("kind") != self.corpus_kind:
            raise UserError(f"{self.cfg.data} was not made by `fairseq-coherence prepare {self.corpus_kind}`")
        return {side: Path(self.cfg.data, f"dict.{side}.txt") for side in ("source", "target")}

    @property
    def has_source(self) -> bool:
        return "source" in self.dictionaries

    @property
    def has_references(self) -> bool:
        """False for a corpus of prompts alone."""
        return not (os.path.isdir(self.cfg.data) and corpus.read_manifest(self.cfg.data).get("prompts_only"))

    @property
    def pretrained(self) -> PretrainedText | None:
        """The tokeniser of --arch pretrained."""
        return self.sides.text if isinstance(self.sides, PretrainedSides) else None

    @pretrained.setter
    def pretrained(self, text: PretrainedText | None) -> None:
        self.sides = PretrainedSides(self, text) if text else CorpusSides(self)

    @property
    def source_dictionary(self) -> Dictionary:
        return self.sides.dictionary("source")

    @property
    def target_dictionary(self) -> Dictionary:
        return self.sides.dictionary("target")

    def word_reader(self, role: Role) -> WordReader | None:
        return self.sides.reader(role) if role == "target" or self.has_source else None

    def plain_text(self, ids: Sequence[int], role: Role) -> str:
        """Text for a teacher or a reader, without padding and the end symbol. No source reads as ""."""
        return self.sides.plain_text(ids, role) if role == "target" or self.has_source else ""

    def target_ids(self, text: str, encode_fn: Any = None) -> Tensor:
        """A typed text as the model would write it, with the end symbol."""
        return self.sides.target_ids(text)

    def output_text(self, ids: Sequence[int]) -> str:
        return self.plain_text(ids, "target")

    def sentence_end_ids(self) -> set[int]:
        """The target's tokens after which a sentence may be over."""
        return self.sides.sentence_end_ids()

    # Data

    def load_dataset(self, split: str, combine: bool = False, *args: Any, **kwargs: Any) -> None:
        sources, targets = self.sides.load(split, combine)
        if len(sources) != len(targets):
            raise UserError(
                f"{self.cfg.data}: the {split} split has {len(sources)} sources but {len(targets)} texts"
            )
        is_training = split == self.train_subset
        dataset = self._pairs(
            sources, sources.sizes, tgt=targets, tgt_sizes=targets.sizes, shuffle=is_training
        )
        if is_training:
            dataset.mix_lengths = self.mix_lengths
        if is_training and self.has_references:
            self.state.merge_state_dict({"longest_text": int(targets.sizes.max())})
        self.datasets[split] = dataset

    def _pairs(self, sources: Any, sizes: Any, **options: Any) -> TextPairDataset:
        dataset = TextPairDataset(
            sources,
            sizes,
            self.source_dictionary,
            tgt_dict=self.target_dictionary,
            left_pad_source=self.sides.pads_source_on_the_left,
            **options,
        )
        dataset.joint_limit = self.sides.joint_limit
        return dataset

    # Training

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        name = getattr(cfg, "_name", None) or cfg.arch
        # fairseq's older models expect the translation task's flags. Its LSTM has no limit without them.
        if isinstance(cfg, Namespace) and not name.startswith("lstm"):
            for limit in ("max_source_positions", "max_target_positions"):
                vars(cfg).setdefault(limit, 1024)
        if not from_checkpoint:
            self.pretrained = None  # --arch pretrained loads its weights, and sets this
        model = super().build_model(cfg, from_checkpoint)
        if not isinstance(model, FairseqEncoderDecoderModel):
            raise UserError(f"--arch {name} does not fit --task {self.name}: try recipe_gru or transformer")
        return model

    def build_criterion(self, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        name = getattr(cfg, "_name", None)
        if not self.has_references and name != "scst_teacher":
            raise UserError(
                f"{self.cfg.data} has prompts alone, so only --criterion scst_teacher learns from it"
            )
        # Rollouts are as long as they like, so grouping saves little. And a batch of short references
        # alone would push every text to be shorter, and the next batch longer.
        self.mix_lengths |= str(self.cfg.batching) == "auto" and name == "scst_teacher"
        for name in (each.name for each in dataclasses.fields(GuideConfig) if each.name != "_name"):
            if getattr(self.cfg, name) is not None:
                raise UserError(f"{flag(name)} is for decoding: in training, use --teacher")
        return super().build_criterion(cfg, *args, **kwargs)

    def rollout_policy(self, model: Any, sample: dict[str, Any]) -> LeftToRightPolicy:
        return LeftToRightPolicy(model, sample, self.target_dictionary)

    @property
    def starts_pretrained(self) -> bool:
        return self.pretrained is not None

    def starting_model(self) -> Any:
        """A frozen copy of the model that --pretrained names, or None for another --arch."""
        return PretrainedModel.as_published(self.pretrained) if self.pretrained else None

    # Checkpoints

    def earlier_blueprint(self) -> Blueprint | None:
        """Of the checkpoint that this run resumes or starts from, if that is of --arch pretrained."""
        path = run_setting(self, "checkpoint.restore_file", "checkpoint_last.pt")
        if path == "checkpoint_last.pt":
            suffix = run_setting(self, "checkpoint.checkpoint_suffix", "")
            folder = run_setting(self, "checkpoint.save_dir")
            path = f"{folder}/checkpoint_last{suffix}.pt" if folder else ""
        if not os.path.isfile(path):
            path = run_setting(self, "checkpoint.finetune_from_model", "")
        saved = (inspect_checkpoint(path).get("task_state") or {}) if os.path.isfile(path) else {}
        return Blueprint(**saved["pretrained"]) if "pretrained" in saved else None

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if text := self.pretrained:
            state["pretrained"] = dataclasses.asdict(text.blueprint)
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._adopt_tokenizer(state_dict)

    def check_checkpoint(self, path: str, state: dict[str, Any]) -> None:
        saved = state.get("task_state") or {}
        text = self.pretrained
        if text and "pretrained" in saved:
            text.check_fits(path, Blueprint(**saved["pretrained"]))
            # The model never reads the corpus's dictionaries, so it may go on with another corpus.
            state = {**state, "task_state": {**saved, "dictionaries": self._symbols}}
        elif text and "dictionaries" in saved:
            raise UserError(f"{path} was not trained with --arch pretrained")
        elif "pretrained" in saved and self._symbols:
            raise UserError(
                f"{path} was trained with --arch pretrained --pretrained {saved['pretrained']['name']}"
            )
        super().check_checkpoint(path, state)

    def _adopt_tokenizer(self, saved: dict[str, Any]) -> None:
        if "pretrained" in saved:
            blueprint = Blueprint(**saved["pretrained"])
            if not self.pretrained or self.pretrained.blueprint != blueprint:
                self.pretrained = PretrainedText(blueprint)

    # Decoding

    def build_generator(self, models: list[Any], args: Any, *more: Any, **kwargs: Any) -> Any:
        lacks_attention = self.pretrained or any(isinstance(m.decoder, recipe_gru.Decoder) for m in models)
        if getattr(args, "print_alignment", None) and lacks_attention:
            raise UserError("--print-alignment needs attention over the source, which this --arch lacks")
        if self.datasets and not self.has_source:  # as in fairseq-generate, which has no typed starts
            args = flags_without_input(args)
        generator = super().build_generator(models, args, *more, **kwargs)
        if length_limit_is_unset(args):
            longest = self.state.state_dict.get("longest_text", 0)
            generator.max_len_b = max(FAIRSEQ_MAX_LEN_B, longest * 3 // 2)
        return with_guide(self, args, generator)

    def build_tokenizer(self, args: Any) -> Any:
        return self._without(args, "--tokenizer") if self.pretrained else super().build_tokenizer(args)

    def build_bpe(self, args: Any) -> Any:
        return self._without(args, "--bpe") if self.pretrained else super().build_bpe(args)

    @staticmethod
    def _without(settings: Any, spelled: str) -> None:
        if getattr(settings, "_name", settings):
            raise UserError(f"--arch pretrained has a tokeniser of its own: leave out {spelled}")

    def get_interactive_tokens_and_lengths(
        self, lines: list[str], encode_fn: Callable[[str], str]
    ) -> tuple[list[Tensor], list[int]]:
        """A typed line is a source or, for a model that has none, the start of the text."""
        # Not through encode_fn: typed text is prepared as the corpus was, and Moses would escape a bar.
        rows = list(map(self.sides.source_ids if self.has_source else self.target_ids, lines))
        return rows, [len(ids) for ids in rows]

    def build_dataset_for_inference(
        self, src_tokens: list[Tensor], src_lengths: list[int], constraints: Tensor | None = None
    ) -> TextPairDataset:
        return self._pairs(src_tokens, src_lengths, constraints=constraints, shuffle=False)

    def inference_step(
        self, generator: Any, models: Any, sample: Any, prefix_tokens: Any = None, constraints: Any = None
    ) -> Any:
        scored = sample.get("target") if isinstance(generator, SequenceScorer) else None
        if text := self.pretrained:
            text.check_lengths(sample["net_input"]["src_tokens"], scored)
        if not self.has_source and sample.get("target") is None:
            sample, prefix_tokens = self._continue_typed_starts(sample)
            if prefix_tokens is not None and isinstance(generator, GuidedGenerator):
                raise UserError("guided decoding cannot continue a typed start: type an empty line")
        return super().inference_step(generator, models, sample, prefix_tokens, constraints)

    def _continue_typed_starts(self, sample: dict[str, Any]) -> tuple[dict[str, Any], Tensor | None]:
        """The batch with empty sources, and its typed lines as the prefixes that decoding must follow."""
        typed, dictionary = sample["net_input"]["src_tokens"], self.target_dictionary
        empty = typed.new_tensor([self.sides.empty_source()] * len(typed))
        inputs = {"src_tokens": empty, "src_lengths": typed.new_full((len(typed),), empty.size(1))}
        starts = [row[row != dictionary.pad()][:-1] for row in typed]
        prefixes = data_utils.collate_tokens(starts, dictionary.pad()) if any(map(len, starts)) else None
        return {**sample, "net_input": inputs}, prefixes
