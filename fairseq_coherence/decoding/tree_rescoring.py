"""--rescorer: a left-to-right model scores all of a tree policy's candidates in one parallel pass."""

from collections.abc import Sequence
from typing import Any

import torch
from fairseq.data.data_utils import collate_tokens
from fairseq.models.nat import FairseqNATModel
from fairseq.tasks.translation import TranslationTask

from fairseq_coherence import restoring
from fairseq_coherence.devices import to_device
from fairseq_coherence.errors import UserError
from fairseq_coherence.tree.structure import EDGE, PAD, UNKNOWN


class Rescorer:
    def __init__(self, path: str, data: str, symbols: Sequence[Sequence[str]]) -> None:
        """`symbols` are the tree policy's source and target dictionaries, which the model must share."""
        task, self.model = restoring.restore(path, data)
        if not isinstance(task, TranslationTask) or isinstance(self.model, FairseqNATModel):
            raise UserError(f"--rescorer {path} must be a left-to-right model of --task translation")
        if [task.source_dictionary.symbols, task.target_dictionary.symbols] != list(symbols):
            raise UserError(f"--rescorer {path} has other languages or dictionaries than --path")
        self.left_pad_source, self.sizes = task.cfg.left_pad_source, list(map(len, symbols))

    @torch.inference_mode()
    def log_probs(
        self,
        sources: Sequence[Sequence[int]],
        candidates: Sequence[Sequence[Sequence[int]]],
        like: torch.Tensor,
    ) -> list[list[float]]:
        """Of each candidate of each source, on the device and in the precision of `like`."""
        model, device = self.model.to(like), like.device
        source = to_device(_batch(sources, self.sizes[0], left_pad=self.left_pad_source), device)
        texts = [text for some in candidates for text in some]
        target = to_device(_batch(texts, self.sizes[1]), device)
        previous = to_device(_batch(texts, self.sizes[1], move_eos_to_beginning=True), device)
        rows = to_device([row for row, some in enumerate(candidates) for _ in some], device)
        encoded = model.encoder.reorder_encoder_out(model.encoder(source, (source != PAD).sum(1)), rows)
        log_probs = model.get_normalized_probs(model.decoder(previous, encoder_out=encoded), log_probs=True)
        totals = iter(
            log_probs.gather(2, target[:, :, None])[:, :, 0].masked_fill(target == PAD, 0).sum(1).tolist()
        )
        return [[next(totals) for _ in some] for some in candidates]


def _batch(texts: Sequence[Sequence[int]], vocabulary: int, **layout: Any) -> torch.Tensor:
    rows = [
        torch.tensor([*(word if word < vocabulary else UNKNOWN for word in text), EDGE]) for text in texts
    ]
    return collate_tokens(rows, PAD, EDGE, **layout)
