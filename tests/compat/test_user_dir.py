"""`--user-dir fairseq_coherence` in both orders of import. .ci/installs covers each kind of install."""

import subprocess
import sys
from argparse import Namespace

import pytest
from fairseq import utils

from tests.warm_shell import ROOT, shell

CHECK = (
    "from argparse import Namespace; from fairseq import tasks, utils; "
    "utils.import_user_module(Namespace(user_dir='fairseq_coherence')); "
    "print('recipe_generation' in tasks.TASK_REGISTRY)"
)


@pytest.mark.parametrize("first", ["fairseq", "fairseq_coherence"])
def test_after_fairseq_was_imported(tmp_path, first):
    result = shell(f'python -c "import {first}; {CHECK}"', tmp_path)
    assert result.stdout == "True\n", result.stderr


def test_before_fairseq_was_imported_and_through_a_link(tmp_path):
    (tmp_path / "fairseq_coherence").symlink_to(ROOT / "fairseq_coherence")
    code = f"import sys; sys.path[0] = {str(ROOT)!r}; import fairseq_coherence"
    code += "; assert 'torch' not in sys.modules"
    result = subprocess.run(
        [sys.executable, "-c", f"{code}; {CHECK}"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout == "True\n", result.stderr


def test_a_second_copy_draws_a_warning(tmp_path, caplog):
    (tmp_path / "fairseq_coherence").mkdir()
    (tmp_path / "fairseq_coherence" / "__init__.py").write_text("raise RuntimeError")
    utils.import_user_module(Namespace(user_dir=str(tmp_path / "fairseq_coherence")))
    assert "was imported first" in caplog.text


def test_other_plugins_are_left_to_fairseq(tmp_path):
    with pytest.raises(FileNotFoundError):
        utils.import_user_module(Namespace(user_dir=str(tmp_path / "other")))
    utils.import_user_module(Namespace(user_dir=None))
