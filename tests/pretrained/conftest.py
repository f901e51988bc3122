import pytest

from tests.commands import train
from tests.recipe_run import AT_THE_END, TEACHER
from tests.stories import prepare_stories


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return prepare_stories(tmp_path_factory.mktemp("stories"))


@pytest.fixture(scope="session")
def teacher(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    train(f"{corpus} {TEACHER} --order next_step --max-update 2 {AT_THE_END} --save-dir {folder}")
    return str(folder / "checkpoint_last.pt")
