"""Train the adapters that judge order: python -m scripts.english.train_order DATA RUN

DATA holds prose/*.jsonl.xz and abstracts/train.jsonl.xz, as the teacher's card describes them. RUN gets the
corpus, the checkpoints and english.safetensors. A run that was stopped goes on where it was.
"""

import argparse
import json
import random
import subprocess
import zlib
from pathlib import Path

from fairseq_coherence.files.atomic import atomic_file
from fairseq_coherence.files.checkpoints import inspect_checkpoint
from fairseq_coherence.teachers.ready import storing
from fairseq_coherence.teachers.ready.base_models import ALBERT
from scripts.english import corpus

TEXTS_IN_AN_UPDATE = 8
VALID_TEXTS = 96
CONTINUED = 0.25  # the share of texts that the language model continues


def write_corpus(data: Path, run: Path, texts: int) -> None:
    draw = random.Random(1)
    records = corpus.choose(data, texts * 21 // 20, draw)
    splits: dict[str, list[corpus.Record]] = {"train": [], "valid": []}
    for record in records:
        is_held_out = zlib.crc32(record["document"].encode()) % 25 == 0
        splits["valid" if is_held_out else "train"].append(record)
    splits["valid"] = splits["valid"][:VALID_TEXTS]
    for name, split in splits.items():
        (run / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in split))
    prepare = "fairseq-coherence prepare documents train.jsonl --valid valid.jsonl --test valid.jsonl"
    flags = "--text-field sentences --source-field source --keep-duplicates --destdir bin"
    subprocess.run(f"{prepare} {flags}".split(), cwd=run, check=True)

    prepared = [json.loads(line) for line in (run / "bin/train.jsonl").read_bytes().splitlines()]
    written = corpus.continuations(prepared[: int(CONTINUED * len(prepared))], draw)
    with atomic_file(run / "negatives.txt") as file:
        file.writelines("\t".join(sentences) + "\n" for sentences in written)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--updates", type=int, default=720, help="(%(default)s)")
    args, fairseq_flags = parser.parse_known_args()
    args.run.mkdir(parents=True, exist_ok=True)
    if not (args.run / "negatives.txt").exists():
        write_corpus(args.data, args.run, args.updates * TEXTS_IN_AN_UPDATE)
    train = f"""
        fairseq-train bin --user-dir fairseq_coherence --task sentence_order --arch order_teacher
        --criterion sentence_order --order next_step --pair-encoder {ALBERT.name} --negatives negatives.txt
        --optimizer adam --adam-betas (0.9,0.98) --lr 1e-3 --clip-norm 1 --batch-size {TEXTS_IN_AN_UPDATE}
        --lr-scheduler polynomial_decay --warmup-updates 30 --total-num-update {args.updates}
        --max-update {args.updates} --save-interval-updates 100 --no-epoch-checkpoints --num-workers 0
        --log-format simple --log-interval 20 --save-dir checkpoints
    """
    subprocess.run([*train.split(), *fairseq_flags], cwd=args.run, check=True)
    parts = storing.of_checkpoint(inspect_checkpoint(args.run / "checkpoints/checkpoint_last.pt"))
    storing.write(parts.order, args.run / "english.safetensors")


if __name__ == "__main__":
    main()
