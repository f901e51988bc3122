"""TRL's `GRPOTrainer` for a given processor time, with the adapters and sampling of `scst_teacher`."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

SNAPSHOTS = 4  # at even times, since a run may peak early


@dataclass
class Budget(TrainerCallback):
    """Lowers the rate to 0 over the time, and saves the adapters in folders named 1, 2 and so on."""

    folder: Path
    rate: float
    seconds: float

    def __post_init__(self) -> None:
        self.start = time.process_time()

    @property
    def spent(self) -> float:
        return time.process_time() - self.start

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        share = min(self.spent / self.seconds, 1)
        control.should_training_stop = share == 1
        for number in range(1, int(share * SNAPSHOTS) + 1):
            if not (self.folder / str(number)).exists():
                kwargs["model"].save_pretrained(self.folder / str(number))
        kwargs["lr_scheduler"].base_lrs = [self.rate * (1 - share)] * len(kwargs["optimizer"].param_groups)


def train(
    model: Any,
    tokenizer: Any,
    reward: Any,
    prompts: list[Any],
    budget: Budget,
    *,
    rank: int,
    tokens: int,
    seed: int,
) -> dict[str, Any]:
    shutil.rmtree(budget.folder, ignore_errors=True)  # of a run that was stopped
    config = GRPOConfig(
        output_dir=str(budget.folder),
        seed=seed,
        max_steps=10**6,  # the budget stops it
        learning_rate=budget.rate,
        lr_scheduler_type="constant",
        per_device_train_batch_size=16,
        num_generations=4,
        temperature=0.5,
        beta=0.0,
        max_completion_length=tokens,
        disable_dropout=True,
        use_cpu=not torch.cuda.is_available(),
        bf16=False,
        gradient_checkpointing=False,
        logging_steps=5,
        save_strategy="no",
        report_to="none",
    )
    trainer = GRPOTrainer(
        model=model,
        processing_class=tokenizer,
        reward_funcs=reward,
        args=config,
        train_dataset=Dataset.from_dict({"prompt": prompts}),
        peft_config=LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank),
        callbacks=[budget],
    )
    trainer.train()
    return {
        "folder": budget.folder.name,
        "seconds": budget.spent,
        "updates": trainer.state.global_step,
        "snapshots": [str(number + 1) for number in range(SNAPSHOTS)],
    }
