"""One call of transformers' `generate`, a step at a time, with rows that may fork or be dropped."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fairseq_coherence.devices import to_device
from fairseq_coherence.errors import UserError
from fairseq_coherence.pretrained.network import forward_arguments, name_of_cache

# The ends of the names of transformers' processors that know nothing of any one input.
_TREAT_ROWS_ALIKE = ("Warper", "LengthLogitsProcessor", "SuppressTokensLogitsProcessor")
_STOP_ROWS_ALIKE = ("MaxLengthCriteria", "MaxTimeCriteria", "EosTokenCriteria", "StopStringCriteria")


class Generation:
    """Takes what `generate` hands to a decoding method, and goes on with every `stride`-th row of it.

    Attributes:
        ids: (rows, time), the prompts or the decoder's start, and what was written since
        origins: for each row, the row of the call's batch from which it comes
    """

    def __init__(
        self,
        model: Any,
        ids: Tensor,
        processors: Any,
        stopping_criteria: Any,
        arguments: dict[str, Any],
        stride: int = 1,
    ) -> None:
        self.model = model
        self.ids = ids
        self.processors = processors
        self.stopping_criteria = stopping_criteria
        self.arguments = dict(arguments)
        self.cache_name = name_of_cache(model)
        self.batch_size = len(ids)
        self.origins = list(range(len(ids)))
        self._is_first_step = True

        cache = self.arguments.pop(self.cache_name, None)
        if getattr(cache, "_is_user_defined", False):
            raise UserError("as_guide forks the cache, so it cannot go on from one that is passed in")
        self._keep(self.origins[::stride])
        # A static cache has a fixed number of rows. With none, the model makes a dynamic one.
        if cache is not None and not cache.is_compileable:
            self.arguments[self.cache_name] = cache
        if self.cache_name not in forward_arguments(model):  # such as RWKV, whose state cannot be forked
            self._drop_cache()

    def log_probs(self) -> Tensor:
        model = self.model
        is_cached = self.arguments["use_cache"] and not self._is_first_step
        inputs = model.prepare_inputs_for_generation(
            self.ids,
            next_sequence_length=1 if is_cached else None,
            is_first_iteration=self._is_first_step,
            **self.arguments,
        )
        outputs = model(**inputs, return_dict=True)
        given = set(self.arguments)
        self.arguments = model._update_model_kwargs_for_generation(
            outputs, self.arguments, is_encoder_decoder=model.config.is_encoder_decoder
        )
        # RecurrentGemma keeps its state inside its layers, and XLNet in an argument of its own.
        if not hasattr(outputs.get(self.cache_name), "reorder_cache"):
            self.arguments = {name: value for name, value in self.arguments.items() if name in given}
            self._drop_cache()
        self._is_first_step = False
        scores = outputs.logits[:, -1].to(self.ids.device, torch.float32)
        for processor in self.processors:
            scores = self._processed(processor, scores)
        return scores.log_softmax(1)

    def stops(self, rows: Tensor, tokens: Tensor) -> Tensor:
        ids = torch.cat([self.ids[rows], tokens.unsqueeze(1)], 1)
        if all(type(criterion).__name__ in _STOP_ROWS_ALIKE for criterion in self.stopping_criteria):
            return self.stopping_criteria(ids, None)
        origins = [self.origins[row] for row in rows.tolist()]
        states = list(map(_state_of, self.stopping_criteria))
        stops = self._in_the_calls_batch(lambda batch: self.stopping_criteria(ids[batch], None), origins)
        for criterion, state in zip(self.stopping_criteria, states, strict=True):
            if _state_of(criterion) != state:
                raise UserError(
                    f"as_guide cannot honour {type(criterion).__name__}, which remembers its calls: "
                    "a stopping criterion is asked about each candidate, and must decide from the ids alone"
                )
        return stops

    def extend(self, rows: list[int], tokens: list[int]) -> None:
        self._keep(rows)
        self.ids = torch.cat([self.ids, to_device(tokens, self.ids.device).unsqueeze(1)], 1)

    def _drop_cache(self) -> None:
        """Each step then reads the whole text again."""
        self.arguments.pop(self.cache_name, None)
        self.arguments["use_cache"] = False

    def _keep(self, rows: list[int]) -> None:
        if rows == list(range(len(self.ids))):  # as at most steps, and copying the cache is dear
            return
        index = to_device(rows, self.ids.device)
        for name, value in self.arguments.items():
            if name == "encoder_outputs":
                self.arguments[name] = type(value)(last_hidden_state=value[0][index])
            elif name == self.cache_name and value is not None:
                value.reorder_cache(index)
            elif isinstance(value, Tensor):
                has_axes_first = name == "position_ids" and value.dim() == 3
                self.arguments[name] = value[:, index] if has_axes_first else value[index]
        self.ids = self.ids[index]
        self.origins = [self.origins[row] for row in rows]

    def _in_the_calls_batch(self, call: Callable[[Tensor], Tensor], origins: list[int]) -> Tensor:
        """A processor or a criterion may know something of each input, by its place in the batch.

        So `call` gets row numbers in the call's shape, with one row of every input, in that input's place.
        """
        batches: list[list[int]] = []
        places = []
        seen = Counter[int]()
        for row, origin in enumerate(origins):
            number = seen[origin]
            seen[origin] += 1
            if number == len(batches):  # the first batch's rows fill the places that stay empty
                batches.append(list(batches[0]) if batches else [row] * self.batch_size)
            batches[number][origin] = row
            places.append(number * self.batch_size + origin)
        results = [call(rows) for rows in to_device(batches, self.ids.device)]
        return torch.cat(results)[to_device(places, self.ids.device)]

    def _processed(self, processor: Any, scores: Tensor) -> Tensor:
        if type(processor).__name__.endswith(_TREAT_ROWS_ALIKE):
            return processor(self.ids, scores)
        return self._in_the_calls_batch(lambda rows: processor(self.ids[rows], scores[rows]), self.origins)


def _state_of(criterion: object) -> str:
    """Its counters and flags."""
    return repr([value for value in vars(criterion).values() if isinstance(value, int | list | set)])
