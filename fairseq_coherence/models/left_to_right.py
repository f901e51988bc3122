"""Any autoregressive fairseq model, with or without an encoder, as a policy for training.

fairseq's SequenceGenerator cannot serve: its samples are not independent draws from the model.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import FairseqIncrementalDecoder
from fairseq.models.lstm import LSTMDecoder
from fairseq.models.transformer import TransformerDecoder, TransformerDecoderBase
from torch import Tensor
from torch.nn import functional as F

from fairseq_coherence.devices import to_device, without_gradients
from fairseq_coherence.policy.forks import Branching, Family, Fork, grow
from fairseq_coherence.policy.projection import chosen_log_probs
from fairseq_coherence.policy.protocol import Rollouts
from fairseq_coherence.policy.rollout import decode, tempered_log_probs
from fairseq_coherence.sampling import draw

# A decoder with no state of a fixed size must read a sibling's whole prefix again. With a fixed number of
# forks in a text, an update's time and memory still grow only in step with the text's length.
FORKS_WITHOUT_MEMORY = 2
FORKS_ON_SHARED_PREFIX = 8  # they stand in one row, whose mask grows with its square
SIBLINGS_AT_ONCE = 48  # of about one length, so that little padding reaches the vocabulary

Sibling = tuple[Fork, tuple[int, ...]]
Pass = tuple[list[Sibling], Tensor]  # with the logits of their tokens, end to end


class Stepper:
    """Runs a model's decoder one token at a time, on its cache if it has one.

    `encoder_out` has one row for each prefix. It is None for a decoder-only model.
    """

    def __init__(self, model: Any, encoder_out: Any = None) -> None:
        self.model = model
        self.encoder_out = encoder_out
        self.cache: dict[str, Any] = (
            {"incremental_state": {}} if isinstance(model.decoder, FairseqIncrementalDecoder) else {}
        )

    def logits(self, prefixes: Tensor) -> Tensor:
        """(rows, vocabulary) for the token after `prefixes` (rows, time), which grow by one at each call."""
        output = self.model.decoder(prefixes, encoder_out=self.encoder_out, **self.cache)
        return _logits(self.model, output[0][:, -1:])[:, 0]

    def keep(self, rows: Tensor) -> None:
        """Go on with these rows, in this order. A row may be named more than once."""
        if self.encoder_out is not None:
            self.encoder_out = self.model.encoder.reorder_encoder_out(self.encoder_out, rows)
        if self.cache:
            self.model.decoder.reorder_incremental_state_scripting(self.cache["incremental_state"], rows)


def _logits(model: Any, output: Tensor) -> Tensor:
    """(batch, time, vocabulary). With an adaptive softmax, a decoder's output is still its features."""
    if getattr(model.decoder, "adaptive_softmax", None) is None:
        return output
    return model.get_normalized_probs((output.contiguous(), None), log_probs=True)


class LeftToRightPolicy:
    def __init__(self, model: Any, sample: dict[str, Any], dictionary: Dictionary) -> None:
        self.model = model
        self.inputs = sample["net_input"]
        self.target = sample["target"]
        self.tokens = sample["ntokens"]
        self.pad, self.end = dictionary.pad(), dictionary.eos()
        self.banned = to_device([dictionary.pad(), dictionary.bos(), dictionary.unk()], self.target.device)
        self.projection = _projection(model.decoder)
        self.shares_prefixes = getattr(model.decoder, "shares_prefixes", False)
        self.has_encoder = hasattr(model, "encoder")
        # fairseq's language models take the decoder's inputs as their source.
        self.decoder_input = "prev_output_tokens" if self.has_encoder else "src_tokens"
        self._encoder_out: Any = None

    def likelihood_loss(self, prev_output_tokens: Tensor | None = None) -> tuple[Tensor, int]:
        """Eq. 10, with the gold inputs unless others are given."""
        inputs = dict(self.inputs)
        if prev_output_tokens is not None:
            inputs[self.decoder_input] = prev_output_tokens
        if self.projection and not isinstance(self.model.decoder, LSTMDecoder):
            real = (self.target != self.pad).nonzero(as_tuple=True)
            features = self.model(**inputs, features_only=True)[0][real]
            return -chosen_log_probs(features, *self.projection, self.target[real]).sum(), self.tokens
        logits = _logits(self.model, self.model(**inputs)[0]).flatten(0, 1).float()
        loss = F.cross_entropy(logits, self.target.flatten(), ignore_index=self.pad, reduction="sum")
        return loss, self.tokens

    def _encoded(self, rows: Tensor) -> Any:
        """The source is encoded once, for rolling out and for scoring."""
        if not self.has_encoder:
            return None
        if self._encoder_out is None:
            self._encoder_out = self.model.encoder.forward_torchscript(self.inputs)
        return self.model.encoder.reorder_encoder_out(self._encoder_out, rows)

    def roll_out(self, inputs: Tensor, sampled: int, temperature: float, max_tokens: int) -> Rollouts:
        encoder_out = self._encoded(inputs)
        max_tokens = self._within_positions(max_tokens)
        with without_gradients():
            stepper = Stepper(self.model, encoder_out)
            actions, lengths = decode(
                stepper, len(inputs), sampled, temperature, max_tokens, self.end, self.banned
            )
        texts = [row[: row.index(self.end)] if self.end in row else row for row in actions.tolist()]
        return Rollouts(inputs, actions, lengths, texts)

    def log_probs(self, rollouts: Rollouts, temperature: float) -> Tensor:
        actions, decoder = rollouts.actions, self.model.decoder
        padding = torch.arange(actions.size(1), device=actions.device) >= rollouts.lengths.unsqueeze(1)
        previous = F.pad(actions[:, :-1], (1, 0), value=self.end).masked_fill(padding, self.pad)
        real = (~padding).nonzero(as_tuple=True)  # each use of a mask as an index would wait for the device
        encoder_out = self._encoded(rollouts.inputs)
        if self.projection:  # then padding never reaches the vocabulary
            features = decoder.extract_features(previous, encoder_out=encoder_out)[0][real]
            weight, bias = self.projection
            bias = (bias / temperature).index_fill(0, self.banned, -torch.inf)
            picked = chosen_log_probs(features / temperature, weight, bias, actions[real])
        else:
            logits = _logits(self.model, decoder(previous, encoder_out=encoder_out)[0])[real]
            picked = tempered_log_probs(logits, actions[real], temperature, self.banned)
        return picked.new_zeros(actions.shape).index_put(real, picked)

    def _within_positions(self, max_tokens: int) -> int:
        return min(max_tokens, int(self.model.max_decoder_positions()) - 1)

    def roll_out_forks(self, branching: Branching, max_tokens: int) -> Family:
        inputs = len(self.target)
        encoder_out = self._encoded(torch.arange(inputs, device=self.target.device))
        most_forks: int | None = FORKS_ON_SHARED_PREFIX if self.shares_prefixes else FORKS_WITHOUT_MEMORY
        if hasattr(self.model.decoder, "memories"):
            most_forks = None
        max_tokens = self._within_positions(max_tokens)
        with without_gradients():
            stepper = Stepper(self.model, encoder_out)
            return grow(stepper, inputs, branching, max_tokens, self.end, self.banned, most_forks)

    def fork_log_probs(self, family: Family, temperature: float) -> tuple[Tensor, Tensor]:
        device = self.target.device
        siblings = [(fork, tuple(tokens)) for fork, tokens in family.siblings]
        distinct = list(dict.fromkeys(siblings))  # they are often the same sentence, which is scored once
        width = max(len(tokens) for _, tokens in distinct)
        passes = self._passes_by_text if self.shares_prefixes else self._passes_by_length
        scored, log_probs, end_logits = [], [], []
        for chunk, logits in passes(family, distinct):
            picked, ends = self._sibling_log_probs(
                logits, [tokens for _, tokens in chunk], width, temperature
            )
            scored += chunk
            log_probs.append(picked)
            end_logits.append(ends)

        place = {sibling: row for row, sibling in enumerate(scored)}
        of_siblings = to_device([place[sibling] for sibling in siblings], device)
        of_forks = of_siblings.view(len(family.forks), -1)[:, 0]
        return torch.cat(log_probs)[of_siblings], torch.cat(end_logits)[of_forks]

    def _passes_by_text(self, family: Family, siblings: list[Sibling]) -> Iterator[Pass]:
        """One for each text with all its siblings, which share what the model has read of it."""
        sources, texts = self.inputs["src_tokens"].tolist(), family.texts
        for row, group in groupby(siblings, lambda sibling: sibling[0].input):
            chunk = list(group)
            branches = [(fork.start, list(tokens)) for fork, tokens in chunk]
            yield chunk, self.model.decoder.branch_logits(sources[row], texts[row], branches)

    def _passes_by_length(self, family: Family, siblings: list[Sibling]) -> Iterator[Pass]:
        """A sibling goes on from the decoder's memory at its fork, or else reads its prefix again."""
        rollouts = [[self.end, *text] for text in family.texts]  # as the decoder reads them
        memories = None
        if hasattr(self.model.decoder, "memories"):
            encoder_out = self._encoded(torch.arange(len(rollouts), device=self.target.device))
            memories = self.model.decoder.memories(self._padded(rollouts), encoder_out)
        siblings = sorted(siblings, key=lambda each: len(each[1]) + (0 if memories else each[0].start))
        at_once = SIBLINGS_AT_ONCE if memories else len(rollouts)
        for first in range(0, len(siblings), at_once):
            chunk = siblings[first : first + at_once]
            yield chunk, self._sibling_logits(chunk, rollouts, memories)

    def _sibling_logits(
        self, siblings: list[Sibling], rollouts: list[list[int]], memories: dict[str, Tensor] | None
    ) -> Tensor:
        """(tokens, vocabulary): for the siblings' tokens, end to end."""
        device, decoder = self.target.device, self.model.decoder
        inputs, starts = to_device([(fork.input, fork.start) for fork, _ in siblings], device).unbind(1)
        options = {"encoder_out": self._encoded(inputs)}
        if memories:
            options["memory"] = {name: tensor[inputs, starts] for name, tensor in memories.items()}
        rows, real = [], []
        for row, (fork, tokens) in enumerate(siblings):
            prefix = rollouts[fork.input][fork.start if memories else 0 : fork.start + 1]
            rows.append([*prefix, *tokens[:-1]])
            real += [(row, len(prefix) - 1 + step) for step in range(len(tokens))]
        previous, places = self._padded(rows), to_device(real, device).unbind(1)
        if self.projection:  # then neither prefixes nor padding reach the vocabulary
            return F.linear(decoder.extract_features(previous, **options)[0][places], *self.projection)
        return _logits(self.model, decoder(previous, **options)[0])[places]

    def _sibling_log_probs(
        self, logits: Tensor, siblings: list[tuple[int, ...]], width: int, temperature: float
    ) -> tuple[Tensor, Tensor]:
        """As `fork_log_probs`, with an end logit for each sibling: its first logits are its fork's."""
        device = logits.device
        no_words = F.pad(self.banned, (0, 1), value=self.end)
        steps = [
            (row, step, token) for row, tokens in enumerate(siblings) for step, token in enumerate(tokens)
        ]
        rows, columns, actions = to_device(steps, device).unbind(1)
        picked = tempered_log_probs(logits, actions, temperature, no_words)
        firsts = to_device([place for place, (_, step, _) in enumerate(steps) if step == 0], device)
        at_forks = logits.index_select(0, firsts).float()
        end_logits = at_forks[:, self.end] - at_forks.index_fill(1, no_words, -torch.inf).logsumexp(1)
        return picked.new_zeros(len(siblings), width).index_put((rows, columns), picked), end_logits

    def _padded(self, rows: list[list[int]]) -> Tensor:
        width = max(map(len, rows))
        return to_device([row + [self.pad] * (width - len(row)) for row in rows], self.target.device)

    @without_gradients()
    def mix_in_own_tokens(self, probability: float) -> Tensor:
        """Scheduled sampling (Bengio et al. 2015): the decoder's inputs, (batch, time).

        Each is replaced, with `probability`, by a sample from the model given the inputs before it.
        """
        previous = self.inputs[self.decoder_input].clone()
        replaced = (torch.rand(previous.shape, device=previous.device) < probability) & (previous != self.pad)
        stepper = Stepper(self.model, self._encoded(torch.arange(len(previous), device=previous.device)))
        for step in range(1, previous.size(1)):
            own = draw(stepper.logits(previous[:, :step]).index_fill_(1, self.banned, -torch.inf), 1.0)
            previous[:, step] = torch.where(replaced[:, step], own, previous[:, step])
        return previous


def _projection(decoder: Any) -> tuple[Tensor, Tensor] | None:
    """The weight and bias that turn `extract_features` into logits, where that is all `forward` does."""
    kind, layer = type(decoder), getattr(decoder, "plain_projection", None)
    if kind is LSTMDecoder and decoder.adaptive_softmax is None:
        layer = decoder.embed_tokens if decoder.share_input_output_embed else decoder.fc_out
    elif kind in (TransformerDecoder, TransformerDecoderBase) and decoder.adaptive_softmax is None:
        layer = decoder.output_projection
    if layer is None:
        return None
    bias = getattr(layer, "bias", None)
    return layer.weight, layer.weight.new_zeros(len(layer.weight)) if bias is None else bias
