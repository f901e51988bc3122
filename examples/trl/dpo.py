"""Tune a causal model with TRL's DPOTrainer, on pairs of its own samples that a teacher has ranked."""

import argparse
import json
from pathlib import Path

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline
from trl import DPOConfig, DPOTrainer

from fairseq_coherence import load

SAMPLES = 4  # for each prompt


def build_trainer(argv: list[str] | None = None) -> DPOTrainer:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", type=Path, help="one prompt a line")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--teacher", default="english")
    parser.add_argument("--output-dir", type=Path, default=Path("runs/dpo"))
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--max-tokens", type=int, default=96, help="of a sample")
    args = parser.parse_args(argv)

    model = AutoModelForCausalLM.from_pretrained(args.model, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    write = pipeline("text-generation", model=model, tokenizer=tokenizer)
    sampling = {"do_sample": True, "num_return_sequences": SAMPLES, "max_new_tokens": args.max_tokens}
    teacher = load(args.teacher)

    def turn(role: str, text: str) -> str | list[dict[str, str]]:
        """TRL applies the chat template to messages, and not to strings."""
        return [{"role": role, "content": text}] if tokenizer.chat_template else text

    pairs = []
    for prompt in filter(str.strip, args.prompts.read_text(encoding="utf-8-sig").splitlines()):
        samples = write(turn("user", prompt), return_full_text=False, **sampling)
        texts = [sample["generated_text"] for sample in samples]
        rewards = teacher.as_reward()([prompt] * SAMPLES, texts)  # a text in another language gets -8
        ranked = sorted(zip(rewards, texts, strict=True))
        (lowest, worst), (highest, best) = ranked[0], ranked[-1]
        if highest > lowest:
            chosen, rejected = turn("assistant", best), turn("assistant", worst)
            pairs.append({"prompt": turn("user", prompt), "chosen": chosen, "rejected": rejected})
    if not pairs:
        raise SystemExit("the teacher prefers no sample to another: allow more --max-tokens")
    args.output_dir.mkdir(parents=True, exist_ok=True)
    (args.output_dir / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))

    config = DPOConfig(
        output_dir=str(args.output_dir),
        max_steps=args.steps,
        learning_rate=5e-6,
        per_device_train_batch_size=2,
        use_cpu=not torch.cuda.is_available(),
        bf16=False,
        gradient_checkpointing=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    return DPOTrainer(model, args=config, train_dataset=Dataset.from_list(pairs), processing_class=tokenizer)


if __name__ == "__main__":
    trainer = build_trainer()
    trainer.train()
    trainer.save_model()
