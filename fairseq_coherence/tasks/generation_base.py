"""What `recipe_generation` and `document_generation` share: all but how their sources are typed."""

import dataclasses
import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from fairseq import utils
from fairseq.data import Dictionary, data_utils
from fairseq.dataclass import ChoiceEnum
from fairseq.models import FairseqEncoderDecoderModel
from torch import Tensor

from fairseq_coherence.compat.lengths import FAIRSEQ_MAX_LEN_B, length_limit_is_unset
from fairseq_coherence.compat.run_config import run_setting
from fairseq_coherence.data import corpus
from fairseq_coherence.data.preparing import binarised_prefix
from fairseq_coherence.data.pretrained_text import PretrainedText, TokenisedTexts
from fairseq_coherence.data.text_pairs import TextPairDataset
from fairseq_coherence.decoding.guided_generator import GuideConfig, GuidedGenerator, with_guide
from fairseq_coherence.errors import UserError, flag
from fairseq_coherence.files.checkpoints import inspect_checkpoint
from fairseq_coherence.flags import option
from fairseq_coherence.models import recipe_gru
from fairseq_coherence.models.left_to_right import LeftToRightPolicy
from fairseq_coherence.pretrained.blueprint import Blueprint
from fairseq_coherence.pretrained.prose import ProseReader
from fairseq_coherence.tasks.base import CoherenceTask
from fairseq_coherence.tasks.protocol import PolicyTask, Role
from fairseq_coherence.text.subwords import Vocabulary, WordReader

Batching: Any = ChoiceEnum(["auto", "length", "random"])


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
        pretrained: the tokeniser of --arch pretrained, which then stands in for both dictionaries
    """

    corpus_kind: ClassVar[str]
    criterions = ("cross_entropy", "scheduled_sampling", "scst_teacher", "label_smoothed_cross_entropy")
    prepares_typed_lines = True

    def __init__(self, cfg: GenerationTaskConfig, **kwargs: Any) -> None:
        super().__init__(cfg)
        self.mix_lengths = str(cfg.batching) == "random"
        self.pretrained: PretrainedText | None = None
        self._vocabularies: dict[str, Vocabulary] = {}
        # fairseq-generate takes the dictionaries before it loads the checkpoint that holds the tokeniser.
        first = utils.split_paths(run_setting(self, "common_eval.path", ""))[0]
        if os.path.isfile(first):
            self._adopt_tokenizer(inspect_checkpoint(first).get("task_state") or {})

    def typed_source(self, line: str) -> str:
        """A typed line as a pretrained model reads it."""
        return " ".join(line.split())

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
    def source_dictionary(self) -> Dictionary:
        return self.pretrained.dictionary if self.pretrained else super().source_dictionary

    @property
    def target_dictionary(self) -> Dictionary:
        return self.pretrained.dictionary if self.pretrained else super().target_dictionary

    def word_reader(self, role: Role) -> WordReader | None:
        if role == "source" and not self.has_source:
            return None
        if self.pretrained:
            return ProseReader(self.pretrained.codec, self.preparation, role)
        return self._vocabulary(role)

    def plain_text(self, ids: Sequence[int], role: Role) -> str:
        """Text for a teacher or a reader, without padding and the end symbol. No source reads as ""."""
        if role == "source" and not self.has_source:
            return ""
        if self.pretrained:
            return self.pretrained.codec.decode(ids)
        vocabulary = self._vocabulary(role)
        return vocabulary.read([number for number in ids if number >= vocabulary.unknown]).text

    def target_ids(self, text: str, encode_fn: Any = None) -> Tensor:
        """A typed text as the model would write it, with the end symbol."""
        if self.pretrained:
            line = " ".join(text.split())
            return torch.tensor(self.pretrained.codec.encode_targets([line], self.has_source)[0])
        return super().target_ids(text, encode_fn)

    def output_text(self, ids: Sequence[int]) -> str:
        return self.plain_text(ids, "target")

    def _encode_source(self, line: str) -> Tensor:
        if self.pretrained:
            return torch.tensor(self.pretrained.codec.encode_sources([self.typed_source(line)])[0])
        return corpus.encode(self.preparation.words(line, "source"), self.source_dictionary)

    def sentence_end_ids(self) -> set[int]:
        """The target's tokens after which a sentence may be over."""
        delimiters, indices = self.preparation.delimiters, self.target_dictionary.indices
        if self.pretrained:
            return self.pretrained.codec.sentence_end_ids(delimiters)
        return {indices[mark] for mark in delimiters if mark in indices}

    def _vocabulary(self, role: Role) -> Vocabulary:
        if role not in self._vocabularies:
            self._vocabularies[role] = Vocabulary(self.dictionaries[role].symbols)
        return self._vocabularies[role]

    # Data

    def load_dataset(self, split: str, combine: bool = False, *args: Any, **kwargs: Any) -> None:
        sources, targets = self._load_sides(split, combine)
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
            self.state.merge_state_dict({"longest_text": int(targets.sizes.max())})
        self.datasets[split] = dataset

    def _load_sides(self, split: str, combine: bool) -> tuple[Any, Any]:
        folder = self.cfg.data
        if self.pretrained:
            if ("source" in self.dictionary_paths()) != self.has_source:
                has, had = ("no", "one") if self.has_source else ("a", "none")
                raise UserError(f"{folder} has {has} source, but the checkpoint was trained with {had}")
            paths = [Path(folder, f"{name}.jsonl") for name in self.shard_names(split, combine)]
            return self.pretrained.load_pairs(paths, self.typed_pair, self.has_source)
        targets = self.load_split(binarised_prefix(folder, split, "target"), "target", combine)
        if not self.has_source:
            return TokenisedTexts([self._empty_source()] * len(targets)), targets
        return self.load_split(binarised_prefix(folder, split, "source"), "source", combine), targets

    def _pairs(self, sources: Any, sizes: Any, **options: Any) -> TextPairDataset:
        dataset = TextPairDataset(
            sources,
            sizes,
            self.source_dictionary,
            tgt_dict=self.target_dictionary,
            left_pad_source=not self.pretrained or self.pretrained.is_causal,
            **options,
        )
        dataset.joint_limit = self.pretrained.joint_limit if self.pretrained else None
        return dataset

    def _empty_source(self) -> list[int]:
        return (
            self.pretrained.codec.encode_sources([""])[0]
            if self.pretrained
            else [self.source_dictionary.eos()]
        )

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
        # Rollouts are as long as they like, so grouping saves little. And a batch of short references
        # alone would push every text to be shorter, and the next batch longer.
        self.mix_lengths |= str(self.cfg.batching) == "auto" and getattr(cfg, "_name", None) == "scst_teacher"
        for name in (each.name for each in dataclasses.fields(GuideConfig) if each.name != "_name"):
            if getattr(self.cfg, name) is not None:
                raise UserError(f"{flag(name)} is for decoding: in training, use --teacher")
        return super().build_criterion(cfg, *args, **kwargs)

    def rollout_policy(self, model: Any, sample: dict[str, Any]) -> LeftToRightPolicy:
        return LeftToRightPolicy(model, sample, self.target_dictionary)

    # Checkpoints

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        return (
            {**state, "pretrained": dataclasses.asdict(self.pretrained.blueprint)}
            if self.pretrained
            else state
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._adopt_tokenizer(state_dict)

    def check_checkpoint(self, path: str, state: dict[str, Any]) -> None:
        saved = state.get("task_state") or {}
        if self.pretrained and "pretrained" in saved:
            blueprint = Blueprint(**saved["pretrained"])
            theirs = self.pretrained if blueprint == self.pretrained.blueprint else PretrainedText(blueprint)
            if theirs.dictionary.symbols != self.pretrained.dictionary.symbols:
                raise UserError(
                    f"{path} was trained from --pretrained {blueprint.name}, whose tokeniser is not "
                    f"that of {self.pretrained.blueprint.name}"
                )
            # The model never reads the corpus's dictionaries, so it may go on with another corpus.
            state = {**state, "task_state": {**saved, "dictionaries": self._symbols}}
        elif self.pretrained and "dictionaries" in saved:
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
        rows = list(map(self._encode_source if self.has_source else self.target_ids, lines))
        return rows, [len(ids) for ids in rows]

    def build_dataset_for_inference(
        self, src_tokens: list[Tensor], src_lengths: list[int], constraints: Tensor | None = None
    ) -> TextPairDataset:
        return self._pairs(src_tokens, src_lengths, constraints=constraints, shuffle=False)

    def inference_step(
        self, generator: Any, models: Any, sample: Any, prefix_tokens: Any = None, constraints: Any = None
    ) -> Any:
        inputs = sample["net_input"]
        if self.pretrained and inputs["src_tokens"].size(1) > (limit := models[0].encoder.max_positions()):
            raise UserError(f"a line has {inputs['src_tokens'].size(1)} tokens, but the model reads {limit}")
        if not self.has_source and sample.get("target") is None:
            sample, prefix_tokens = self._continue_typed_starts(sample)
            if prefix_tokens is not None and isinstance(generator, GuidedGenerator):
                raise UserError("guided decoding cannot continue a typed start: type an empty line")
        return super().inference_step(generator, models, sample, prefix_tokens, constraints)

    def _continue_typed_starts(self, sample: dict[str, Any]) -> tuple[dict[str, Any], Tensor | None]:
        """The batch with empty sources, and its typed lines as the prefixes that decoding must follow."""
        typed, dictionary = sample["net_input"]["src_tokens"], self.target_dictionary
        empty = typed.new_tensor([self._empty_source()] * len(typed))
        inputs = {"src_tokens": empty, "src_lengths": typed.new_full((len(typed),), empty.size(1))}
        starts = [row[row != dictionary.pad()][:-1] for row in typed]
        prefixes = data_utils.collate_tokens(starts, dictionary.pad()) if any(map(len, starts)) else None
        return {**sample, "net_input": inputs}, prefixes
