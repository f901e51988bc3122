import os
from pathlib import Path

import hypothesis
import pytest
import torch

pytest_plugins = ["tests.tree_runs"]

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None
)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)  # the models are tiny, and threads only get in each other's way


@pytest.fixture(scope="session")
def shared_data():
    """Real corpora, which are not ours to redistribute."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real corpora are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def recipe_run(tmp_path_factory):
    """A small synthetic corpus, with teachers and a generator that are trained when first asked for."""
    from tests.recipe_run import RecipeRun

    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "recipe-run"
    folder.mkdir(exist_ok=True)
    return RecipeRun(folder)


@pytest.fixture(scope="session")
def english():
    """The ready teacher. CI fetches its base models first, and there the tests may not skip."""
    from fairseq_coherence import load
    from fairseq_coherence.teachers.ready.base_models import MissingBaseModel

    try:
        return load("english")
    except MissingBaseModel:
        if os.environ.get("CI"):
            raise
        pytest.skip("the ready teacher's base models cannot be downloaded")


@pytest.fixture(scope="session")
def tiny_base_models(tmp_path_factory):
    from tests.tiny_ready_teacher import save_base_models

    return save_base_models(tmp_path_factory.mktemp("base-models"))


@pytest.fixture
def checker(monkeypatch):
    """Every command's teacher is then one whose verdicts a test can foresee."""
    from tests.checker import Checker

    return Checker(monkeypatch)
