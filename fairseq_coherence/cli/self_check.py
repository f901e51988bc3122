"""Both jobs from end to end at a tiny size, for `doctor`. It fills the current folder."""

import contextlib
import importlib
import io
import json
import sys
from pathlib import Path

from fairseq_coherence.cli.main import main as coherence
from fairseq_coherence.recipes.synthetic import synthetic_recipes

_PLUGIN = "--user-dir fairseq_coherence --cpu --num-workers 0 --batch-size 8"
_TRAIN = f"{_PLUGIN} --optimizer adam --lr 1e-3 --max-update 1 --disable-validation --no-epoch-checkpoints"
_GENERATE = f"{_PLUGIN} --beam 1 --max-len-a 0 --max-len-b 12"
_ENCODER = "--encoder-embed-dim 8 --encoder-hidden-size 8"
_DECODER = "--decoder-embed-dim 8 --decoder-hidden-size 8"
_WRITER = f"--task recipe_generation --arch recipe_gru {_ENCODER} {_DECODER}"

# Each command costs far more to start than to run, so there are few. The report also does the scoring.
STEPS = (
    "coherence prepare recipes recipes.jsonl --destdir bin",
    f"train bin {_TRAIN} --task sentence_order --arch order_teacher {_ENCODER}"
    " --order next_step --save-dir teacher",
    f"train bin {_TRAIN} {_WRITER} --criterion scheduled_sampling --save-dir mle",
    f"train bin {_TRAIN} {_WRITER} --criterion scst_teacher --finetune-from-model mle/checkpoint_last.pt"
    " --teacher teacher/checkpoint_last.pt --reward next_step+bleu4 --max-rollout-tokens 12 --save-dir scst",
    f"generate bin {_GENERATE} --task recipe_generation --path scst/checkpoint_last.pt"
    " --guide teacher/checkpoint_last.pt --guide-candidates 2 > recipes.out",
    "coherence prepare dialogues sentences.txt --destdir words",
    f"train words {_TRAIN} --task word_reordering --arch tree_lstm {_DECODER} --save-dir tree",
    f"generate words {_GENERATE} --task word_reordering --path tree/checkpoint_last.pt"
    " --print-alignment > trees.out",
    "coherence report --hyp recipes.out --teacher teacher/checkpoint_last.pt --trees trees.out"
    " --ref bin/test.ref --resamples 0 --output report.html",
)


def run() -> None:
    """Raises if a step fails. Each is announced on standard error, so the last one named is to blame."""
    recipes = list(synthetic_recipes(60))
    Path("recipes.jsonl").write_text("".join(json.dumps(recipe.to_json()) + "\n" for recipe in recipes))
    Path("sentences.txt").write_text("".join(f"{recipe.title}\n" for recipe in recipes), encoding="utf-8")
    for step in STEPS:
        command, _, output = step.partition(" > ")
        print(f"step: fairseq-{command}", file=sys.stderr)
        printed = _run_command(*command.split())
        if output:
            Path(output).write_text(printed, encoding="utf-8")
    decoded = Path("recipes.out").read_text(encoding="utf-8").count("\nH-")
    expected = len(Path("bin/test.ref").read_text(encoding="utf-8").splitlines())
    if decoded != expected:
        raise RuntimeError(f"fairseq-generate decoded {decoded} of {expected} recipes")


def _run_command(name: str, *arguments: str) -> str:
    sys.argv = [f"fairseq-{name}", *arguments]
    main = coherence if name == "coherence" else importlib.import_module(f"fairseq_cli.{name}").cli_main
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if status := main():
            sys.exit(status)
    return printed.getvalue()
