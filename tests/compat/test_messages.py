import importlib
import inspect
import re
import shutil

import pytest
from torch.multiprocessing import ProcessRaisedException

from fairseq_coherence.compat.messages import _CURES, users_mistake
from tests.warm_shell import ROOT, shell

TRAIN = (
    "fairseq-train absent --user-dir fairseq_coherence --optimizer adam "
    "--task sentence_order --arch order_teacher --criterion sentence_order"
)
CONFIG = """
common: {user_dir: fairseq_coherence}
task: {_name: sentence_order, data: absent}
model: {_name: order_teacher}
criterion: {_name: sentence_order}
optimizer: {_name: adam}
lr_scheduler: {_name: fixed}
dataset: {batch_size: 2}
"""


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{TRAIN} --batch-size 2", "absent: no such corpus folder"),
        (f"{TRAIN} --batch-size 2 --save-dir job.yaml/run", "cannot write to --save-dir job.yaml/run"),
        (f"{TRAIN} --batch-size 2 --log-file absent/log", "absent/log: No such file or directory"),
        (TRAIN, "Must specify batch size"),
        ("python -m fairseq_cli.generate absent --user-dir fairseq_coherence", "--path required"),
        (f"{TRAIN} --batch-size 2 --log-file /dev/full", "No space left on device"),
        (f"{TRAIN} --batch-size 2 --arch transformer_lm", "needs --task language_modeling"),
        ("fairseq-hydra-train --config-dir . --config-name job", "absent: no such corpus folder"),
    ],
)
def test_a_users_mistake_exits_2_with_one_message(tmp_path, command, message):
    (tmp_path / "job.yaml").write_text(CONFIG)
    result = shell(command, tmp_path)
    *before, last = result.stderr.splitlines()
    assert result.returncode == 2 and last.startswith("error: ") and message in last, result.stderr
    assert not [line for line in before if "Traceback" in line or "Error" in line]


@pytest.mark.parametrize("place", [place for place, _ in _CURES])
def test_each_function_whose_failure_is_explained_is_still_the_librarys(place):
    module, _, function = place.rpartition(".")
    assert f"def {function}(" in inspect.getsource(importlib.import_module(module))


def test_a_users_own_script_keeps_its_traceback(tmp_path):
    result = shell("""python -c 'import fairseq_coherence; fairseq_coherence.load("absent")'""", tmp_path)
    assert result.returncode == 1 and "Traceback" in result.stderr and "UserError" in result.stderr


def test_a_fault_in_the_code_keeps_its_traceback():
    with pytest.raises(ValueError) as raised:
        int("--flag")
    assert users_mistake(raised.value) is None


@pytest.mark.parametrize(
    ("kind", "expected"), [("fairseq_coherence.errors.UserError", "why"), ("KeyError", None)]
)
def test_a_mistake_in_a_spawned_worker(kind, expected):
    assert users_mistake(ProcessRaisedException(f"Traceback:\n  ...\n{kind}: why\n", 0, 0)) == expected


def test_hydra_takes_a_null_teacher_and_another_training_subset(tmp_path):
    (tmp_path / "job.yaml").write_text(CONFIG.replace("sentence_order", "recipe_generation", 1))
    corpus = shutil.copytree(
        ROOT / "tests/fixtures/v1/recipes", tmp_path / "bin", ignore=shutil.ignore_patterns("train.*")
    )
    settings = (
        f"task.data={corpus} model._name=recipe_gru criterion._name=scst_teacher +criterion.teacher=null "
        "+criterion.reward=cider +criterion.max_rollout_tokens=3 dataset.train_subset=test "
        "dataset.num_workers=0 optimization.max_update=1 hydra.run.dir=."
    )
    command = "fairseq-hydra-train --config-dir . --config-name job"
    start = re.sub(r"\+criterion\.\S+", "", settings).replace("scst_teacher", "cross_entropy")
    finetuning = "checkpoint.finetune_from_model=mle/checkpoint_last.pt checkpoint.no_save=true"
    result = shell(
        f"{command} {start} checkpoint.save_dir=mle && {command} {settings} {finetuning}", tmp_path
    )
    assert result.returncode == 0 and result.stdout.count("done training") == 2, result.stderr
