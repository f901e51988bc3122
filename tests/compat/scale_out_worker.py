"""Train with each set of arguments in a JSON file, and save what this worker saw. Started by torchrun."""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import torch
from fairseq.trainer import Trainer

from tests.commands import train


def observe(arguments):
    seen = {"batches": []}
    train_step = Trainer.train_step

    def watched_step(trainer, samples, *args, **kwargs):
        def record(criterion, inputs, output):
            if criterion.training:
                seen["batches"].append({key: float(value) for key, value in output[2].items()})

        weights = torch.nn.utils.parameters_to_vector
        seen.setdefault("start", weights(trainer.model.parameters()).detach())
        with trainer.get_criterion().register_forward_hook(record):
            log = train_step(trainer, samples, *args, **kwargs)
        seen["end"] = weights(trainer.model.parameters()).detach()
        return log

    with mock.patch.object(Trainer, "train_step", watched_step):
        seen["log"] = train(arguments)
    return seen


if __name__ == "__main__":
    runs = json.loads(Path(sys.argv[1]).read_text())
    torch.save(
        {name: observe(arguments) for name, arguments in runs.items()}, f"worker{os.environ['RANK']}.pt"
    )
