import ast
import re
from argparse import Namespace

import pytest
from fairseq import options, tasks
from fairseq.dataclass import utils
from fairseq.trainer import Trainer

from fairseq_coherence.compat.trainer import CoherenceTrainer
from tests import quick_hydra
from tests.commands import USER_DIR

HOSTS = ("fairseq", "fairseq_cli", "hydra", "omegaconf", "torch", "numpy", "logging")


def root_name(node):
    while isinstance(node, ast.Attribute):
        node = node.value
    return getattr(node, "id", None)


def changes_to_hosts(source):
    """The lines that set an attribute of fairseq, torch and so on, or of something imported from them."""
    tree, imported, lines = ast.parse(source), set(), []
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            if (getattr(node, "module", None) or alias.name).split(".")[0] in HOSTS:
                imported.add(alias.asname or alias.name.split(".")[0])
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            lines += [node.lineno] * (root_name(node) in imported)
        elif isinstance(node, ast.Call) and re.search(r"^setattr$|\bpatch\b", ast.unparse(node.func)):
            lines += [node.lineno] * (bool(node.args) and root_name(node.args[0]) in imported)
    return lines


def test_only_compat_changes_fairseq():
    found = {
        str(path.relative_to(USER_DIR)): changes_to_hosts(path.read_text()) for path in USER_DIR.rglob("*.py")
    }
    # Besides the table of patches.py: what it starts under fairseq's commands, and what acts while saving.
    assert {path for path, lines in found.items() if lines} - {"compat/patches.py"} == {
        "compat/messages.py",
        "compat/saving.py",
    }


@pytest.mark.parametrize(
    "line",
    [
        "Trainer.train_step = f",
        "setattr(Trainer, 'train_step', f)",
        "mock.patch.object(fairseq.utils, 'f', f)",
    ],
)
def test_a_change_to_fairseq_is_found(line):
    assert changes_to_hosts(f"import fairseq.utils; from fairseq.trainer import Trainer\n{line}") == [2]


def parsed(flags):
    return options.parse_args_and_arch(options.get_training_parser(), flags.split())


@pytest.mark.parametrize(
    ("flags", "kind"),
    [
        ("--task translation", Trainer),
        ("--task translation --criterion scst_teacher --reward bleu1", CoherenceTrainer),
        ("--task recipe_generation", CoherenceTrainer),
    ],
)
def test_only_our_runs_get_our_trainer(recipe_run, flags, kind):
    sizes = "--encoder-embed-dim 4 --decoder-embed-dim 4 --decoder-out-embed-dim 4"
    cfg = utils.convert_namespace_to_omegaconf(
        parsed(f"{recipe_run.bin} --arch lstm {sizes} --optimizer sgd {flags}")
    )
    task = tasks.setup_task(cfg.task)
    assert type(Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))) is kind
    assert Trainer.train_step.__module__ == Trainer.load_checkpoint.__module__ == "fairseq.trainer"


def test_the_tests_shortcut_through_hydra_changes_no_configuration(monkeypatch):
    flags = "bin --task recipe_generation --arch recipe_gru --criterion scst_teacher --optimizer adam"
    utils.convert_namespace_to_omegaconf(parsed(f"{flags} --batch-size 3 --update-freq 1,2 --credit to_go"))
    args = parsed(f"{flags} --lr 0.1,0.2 --max-tokens 9 --teacher a.pt --no-save --ddp-backend c10d")
    quick = utils.convert_namespace_to_omegaconf(Namespace(**vars(args)))
    monkeypatch.setattr(utils, "compose", quick_hydra.hydras_compose)
    assert quick == utils.convert_namespace_to_omegaconf(args)
