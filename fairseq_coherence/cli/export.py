"""`fairseq-coherence export`"""

import argparse
import json
from pathlib import Path

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.atomic import atomic_directory, refuse_overwriting

# The list of what was written, so that a later export knows that it may replace the folder.
RECORD = "fairseq_coherence.json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a checkpoint of --arch pretrained")
    parser.add_argument("--destdir", required=True, help="a new folder, or an earlier export to replace")
    parser.add_argument(
        "--adapter",
        action="store_true",
        help="write the adapters of --lora-rank alone, for peft, and not merged",
    )


def run(args: argparse.Namespace) -> None:
    from fairseq_coherence import restoring
    from fairseq_coherence.files.checkpoints import inspect_checkpoint
    from fairseq_coherence.pretrained.exporting import merged, save_model

    refuse_overwriting([args.checkpoint], [args.destdir])
    _refuse_other_files(Path(args.destdir))
    saved = inspect_checkpoint(args.checkpoint).get("task_state") or {}
    if "pretrained" not in saved:
        raise UserError(f"{args.checkpoint} was not trained with --arch pretrained, so it cannot be exported")
    if args.adapter and not saved["pretrained"].get("adapters"):
        raise UserError(f"--adapter: {args.checkpoint} was trained without --lora-rank")
    task, model = restoring.restore(args.checkpoint)
    text = task.pretrained
    opener = "AutoModelForCausalLM" if text.is_causal else "AutoModelForSeq2SeqLM"
    exported = model.hugging_face_model
    if model.has_adapters:
        # The base model's folder is no input that the user named, but replacing it would orphan the adapters.
        refuse_overwriting([text.blueprint.adapters["folder"]], [args.destdir])
        exported = model.peft_model if args.adapter else merged(model.peft_model, text.blueprint.revision)
    if args.adapter:
        opener = opener.replace("Auto", "AutoPeft")
        exported.active_peft_config.revision = text.blueprint.revision
    with atomic_directory(args.destdir) as folder:
        save_model(exported, text.codec, folder)
        record = {
            "base_model": text.blueprint.name,
            "revision": text.blueprint.revision,
            "chat_template": text.layout.uses_chat_template,
            "files": sorted(path.name for path in folder.iterdir()),
        }
        (folder / RECORD).write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
    if args.json:
        print(json.dumps({"destdir": args.destdir, "class": opener, **record}))
        return
    # peft and transformers both take the base model's settings, whatever an adapter's folder holds.
    settings = (
        f", generation_config=GenerationConfig.from_pretrained({args.destdir!r})" if args.adapter else ""
    )
    print(f"wrote {args.destdir}: open it with AutoTokenizer.from_pretrained, and")
    print(f"{opener}.from_pretrained({args.destdir!r}{settings})")
    if text.layout.uses_chat_template:
        print("give it each source as the user's turn, with the tokeniser's apply_chat_template")


def _refuse_other_files(folder: Path) -> None:
    """The folder is replaced as a whole, so it may hold nothing but an earlier export."""
    present = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    try:
        ours = {RECORD, *json.loads((folder / RECORD).read_text(encoding="utf-8"))["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        ours = set()
    if others := sorted(present - ours):
        raise UserError(f"--destdir {folder} holds other files, such as {others[0]}: name a new folder")
