"""Let a teacher guide a Hugging Face model, with no training. Prints a plain text and a guided one."""

import argparse

from transformers import AutoModelForCausalLM, AutoTokenizer

from fairseq_coherence import load


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Write a short story about a lost dog.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--teacher", default="english")
    parser.add_argument("--max-tokens", type=int, default=120)
    args = parser.parse_args(argv)

    model = AutoModelForCausalLM.from_pretrained(args.model, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    teacher = load(args.teacher)
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": args.prompt}]
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    else:
        inputs = tokenizer(args.prompt, return_tensors="pt")

    for name, guide in (("plain", None), ("guided", teacher.as_guide(tokenizer))):
        ids = model.generate(**inputs, max_new_tokens=args.max_tokens, custom_generate=guide)
        text = tokenizer.decode(ids[0, inputs["input_ids"].size(1) :], skip_special_tokens=True)
        print(f"{name}:\n{text.strip()}\n")


if __name__ == "__main__":
    main()
