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


def run(args: argparse.Namespace) -> None:
    from fairseq_coherence import restoring
    from fairseq_coherence.files.checkpoints import inspect_checkpoint

    refuse_overwriting([args.checkpoint], [args.destdir])
    _refuse_other_files(Path(args.destdir))
    if "pretrained" not in (inspect_checkpoint(args.checkpoint).get("task_state") or {}):
        raise UserError(f"{args.checkpoint} was not trained with --arch pretrained, so it cannot be exported")
    task, model = restoring.restore(args.checkpoint)
    tokenizer, blueprint = task.pretrained.codec.tokenizer, task.pretrained.blueprint
    network = model.hugging_face_model
    network.generation_config.eos_token_id = tokenizer.eos_token_id  # which training taught it to write
    with atomic_directory(args.destdir) as folder:
        network.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        files = sorted(path.name for path in folder.iterdir())
        record = {"base_model": blueprint.name, "revision": blueprint.revision, "files": files}
        (folder / RECORD).write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
    opener = "AutoModelForCausalLM" if task.pretrained.is_causal else "AutoModelForSeq2SeqLM"
    if args.json:
        print(json.dumps({"destdir": args.destdir, "class": opener, **record}))
    else:
        print(
            f"wrote {args.destdir}: open it with {opener}.from_pretrained and AutoTokenizer.from_pretrained"
        )


def _refuse_other_files(folder: Path) -> None:
    """The folder is replaced as a whole, so it may hold nothing but an earlier export."""
    present = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    try:
        ours = {RECORD, *json.loads((folder / RECORD).read_text(encoding="utf-8"))["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        ours = set()
    if others := sorted(present - ours):
        raise UserError(f"--destdir {folder} holds other files, such as {others[0]}: name a new folder")
