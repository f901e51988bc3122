"""Guided decoding as a decoding method of transformers' `generate`. It needs no fairseq."""

import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fairseq_coherence.errors import UserError
from fairseq_coherence.guiding.proposals import Sampling, write_guided
from fairseq_coherence.guiding.search import CANDIDATES, Context, Decoded, Guide, GuideOptions, GuidingTeacher
from fairseq_coherence.guiding.sentence_ends import ProseEnds
from fairseq_coherence.pretrained.chat import ChatTemplate
from fairseq_coherence.pretrained.generating import Generation
from fairseq_coherence.pretrained.layout import listed_ids
from fairseq_coherence.pretrained.prose import as_one_line, decode_prose

# Options of `generate` that choose another search or first pass, or keep a state for one text.
_REFUSED = (
    "prefill_chunk_size",
    "penalty_alpha",
    "dola_layers",
    "prompt_lookup_num_tokens",
    "watermarking_config",
)
# Arguments that `generate` accepts, and then does not hand to a decoding method.
_WITHHELD = ("streamer", "assistant_model", "synced_gpus")
_EXTRA_OUTPUTS = ("output_scores", "output_logits", "output_attentions", "output_hidden_states")


class TransformersGuide:
    """Pass it as `custom_generate`. `generate` then returns ids of the usual shape.

    Args:
        teacher: a next-step teacher, or None for the same search with the model choosing alone
        tokenizer: the model's
        candidates, weight, end_bias, margin: as the flags of --guide
        sources: what the teacher reads as each input's source. By default that is the prompt, or the user's
            last turn in it.
    """

    def __init__(
        self,
        teacher: GuidingTeacher | None,
        tokenizer: Any,
        candidates: int = CANDIDATES,
        *,
        weight: float | None = None,
        end_bias: float | None = None,
        margin: float | None = None,
        sources: Sequence[str | None] | None = None,
    ) -> None:
        if not hasattr(tokenizer, "convert_ids_to_tokens"):
            raise UserError(f"as_guide takes the model's tokeniser, not a {type(tokenizer).__name__}")
        if isinstance(sources, str):
            raise UserError("sources must be a list, with one for each input")
        self.teacher = teacher
        self.tokenizer = tokenizer
        self.sources = sources
        self.options = GuideOptions(candidates, weight, end_bias, margin)
        self.options.check(has_teacher=teacher is not None)
        self.sentence_ends = ProseEnds(self._decode, getattr(teacher, "language", "en"))

    def __call__(
        self,
        model: Any,
        input_ids: Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        inputs_tensor: Tensor,
        **model_kwargs: Any,
    ) -> Any:
        """`generate` calls this, with each input repeated for its beams or its returned sequences."""
        _check_call(model, generation_config)
        _refuse_withheld_arguments(model, sys._getframe(1).f_locals)
        if self.teacher:
            self.teacher.follow(input_ids.device)
        is_causal = not model.config.is_encoder_decoder
        mask = model_kwargs.get("attention_mask")
        if is_causal and mask is not None and not mask[:, -1].all():
            raise UserError("a causal model's batch is padded on the left: tokenise with padding_side='left'")
        copies = len(input_ids) // len(inputs_tensor)
        prompts = self._prompts(inputs_tensor, None if mask is None else mask[::copies])
        questions = list(map(self._question, prompts))
        continues_source = is_causal and not any(questions)
        sources = self._sources(prompts, questions)
        if is_causal:
            openings = list(map(self._answer, prompts))
        else:
            openings = list(map(self._decode, input_ids[::copies].tolist()))
        starts = self._starts(sources, openings, continues_source)
        starts = [start._replace(tokens=prompt) for start, prompt in zip(starts, prompts, strict=True)]
        starts = [start for start in starts for _ in range(generation_config.num_return_sequences)]

        options: Any = self.options.completed(self.teacher, generation_config.do_sample)
        guide = Guide(
            self.teacher.next_log_probs if self.teacher else None,
            **options._asdict(),
            ends=set(listed_ids(generation_config.eos_token_id)),
            sentence_ends=self.sentence_ends,
            continues_source=continues_source,
            judges_rivals_together=True,
        )
        beams = generation_config.num_beams
        decoder = Generation(model, input_ids, logits_processor, stopping_criteria, model_kwargs, beams)
        # The call's top-k and top-p are among its processors.
        texts = write_guided(guide, decoder, starts, Sampling() if generation_config.do_sample else None)
        return _as_output(input_ids[::beams], texts, generation_config, is_causal)

    def _decode(self, tokens: list[int]) -> str:
        return decode_prose(self.tokenizer, tokens)

    def _prompts(self, inputs: Tensor, mask: Tensor | None) -> list[list[int]]:
        """Each input's ids, without padding. Embeddings, sound and images have none."""
        if inputs.dim() != 2 or inputs.is_floating_point():
            return [[] for _ in inputs]
        if mask is None:
            return inputs.tolist()
        return [row[is_real.bool()].tolist() for row, is_real in zip(inputs, mask, strict=True)]

    @cached_property
    def _template(self) -> ChatTemplate | None:
        if not self.tokenizer.chat_template:
            return None
        for system in (None, "Asystemturn"):
            try:
                return ChatTemplate(self.tokenizer, system)
            except Exception as error:  # a template may raise whatever it likes
                failure = error
        if self.sources is None:
            raise UserError(
                f"as_guide cannot find the user's turn with this chat template ({failure}): give `sources`"
            )
        return None

    def _question(self, prompt: list[int]) -> str | None:
        if self._template is None:
            return None
        return self._template.question_in(decode_prose(self.tokenizer, prompt, keep_special_tokens=True))

    def _answer(self, prompt: list[int]) -> str:
        if self._template is None:
            return ""
        return self._template.answer_in(decode_prose(self.tokenizer, prompt, keep_special_tokens=True))

    def _sources(self, prompts: list[list[int]], questions: list[str | None]) -> Sequence[str | None]:
        if self.sources is None:
            return [
                as_one_line(question or self._decode(prompt)) or None
                for prompt, question in zip(prompts, questions, strict=True)
            ]
        if len(self.sources) != len(prompts):
            raise UserError(f"as_guide has {len(self.sources)} sources for {len(prompts)} inputs")
        return self.sources

    def _starts(
        self, sources: Sequence[str | None], openings: list[str], continues_source: bool
    ) -> list[Context]:
        """`openings` are what the call has already written of each text."""
        if continues_source and self.sources is None and self.teacher and not self.teacher.reads_source:
            # The prompt is the text's first part.
            return [Context(None, self.teacher.split(source or "")) for source in sources]
        return [
            Context(source, list(map(as_one_line, self.sentence_ends.split(opening))))
            for source, opening in zip(sources, openings, strict=True)
        ]


def _refuse_withheld_arguments(model: Any, of_generate: Mapping[str, Any]) -> None:
    """Only the variables of `generate` show them. A streamer's reader would wait for ever, with no word."""
    from transformers.integrations import is_deepspeed_zero3_enabled, is_fsdp_managed_module

    for name in _WITHHELD:
        if of_generate.get(name):
            raise UserError(f"as_guide cannot honour {name}")
    has_workers = torch.distributed.is_initialized() and torch.distributed.get_world_size() > 1
    is_sharded = has_workers and (is_deepspeed_zero3_enabled() or is_fsdp_managed_module(model))
    if is_sharded and of_generate.get("synced_gpus") is None:
        raise UserError(
            "as_guide cannot honour synced_gpus, which transformers turns on for a model that is sharded "
            "by FSDP or ZeRO-3: gather its weights, and pass synced_gpus=False"
        )


def _check_call(model: Any, config: Any) -> None:
    refused = [name for name in _REFUSED if getattr(config, name, None)]
    if config.guidance_scale not in (None, 1):
        refused.append("guidance_scale")
    if config.return_dict_in_generate:
        refused += [name for name in _EXTRA_OUTPUTS if getattr(config, name)]
    if _has_adapters_by_row(model):
        refused.append("adapter_names: call set_adapter, and generate once for each adapter")
    if refused:
        raise UserError(f"as_guide cannot honour {refused[0]}")
    # The beam that a model asks for by default gives way to the candidates.
    is_default_beam = config.num_beams == model.generation_config.num_beams
    if config.num_beams > 1 and (not is_default_beam or config.num_return_sequences > 1):
        raise UserError("as_guide keeps no beam: pass num_beams=1, and set its width with `candidates`")


def _has_adapters_by_row(model: Any) -> bool:
    """peft takes `adapter_names` out of the call, and hands it to its layers through hooks."""
    hooks = (hook for module in model.modules() for hook in module._forward_pre_hooks.values())
    return any("adapter_names" in getattr(hook, "keywords", ()) for hook in hooks)


def _as_output(starts: Tensor, texts: list[Decoded], config: Any, is_causal: bool) -> Any:
    from transformers.generation import GenerateDecoderOnlyOutput, GenerateEncoderDecoderOutput

    pad = [*listed_ids(config.pad_token_id), *listed_ids(config.eos_token_id), 0][0]
    width = max(len(text.tokens) for text in texts)
    written = [text.tokens + [pad] * (width - len(text.tokens)) for text in texts]
    sequences = torch.cat([starts, starts.new_tensor(written)], 1)
    if not config.return_dict_in_generate:
        return sequences
    return (GenerateDecoderOnlyOutput if is_causal else GenerateEncoderDecoderOutput)(sequences=sequences)
