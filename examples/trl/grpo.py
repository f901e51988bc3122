"""Tune a causal model with TRL's GRPOTrainer, with a next-step teacher as the reward."""

import argparse
from pathlib import Path

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from fairseq_coherence import load


def build_trainer(argv: list[str] | None = None) -> GRPOTrainer:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("teacher", help="english, or a checkpoint of --order next_step")
    parser.add_argument("prompts", type=Path, help="one prompt a line, like the teacher's sources")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a Hugging Face name or a folder")
    parser.add_argument("--output-dir", default="runs/grpo")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--lr", type=float, default=1e-5)
    parser.add_argument("--max-tokens", type=int, default=48, help="of a completion")
    args = parser.parse_args(argv)

    prompts = [line for line in args.prompts.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    config = GRPOConfig(
        output_dir=args.output_dir,
        max_steps=args.steps,
        learning_rate=args.lr,
        per_device_train_batch_size=8,
        num_generations=4,
        max_completion_length=args.max_tokens,
        beta=0.04,  # the teacher judges order, not grammar: the KL penalty keeps the text fluent
        disable_dropout=True,
        use_cpu=not torch.cuda.is_available(),
        bf16=False,
        gradient_checkpointing=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    return GRPOTrainer(
        model=args.model,
        reward_funcs=load(args.teacher).as_reward(),
        args=config,
        train_dataset=Dataset.from_dict({"prompt": prompts}),
    )


if __name__ == "__main__":
    trainer = build_trainer()
    trainer.train()
    trainer.save_model()
