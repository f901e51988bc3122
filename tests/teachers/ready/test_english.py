"""The teacher that ships, on its real base models."""

import doctest
import json
import subprocess
import sys

import pytest

from fairseq_coherence.teachers import loading
from fairseq_coherence.teachers import next_step as interface
from fairseq_coherence.teachers.ready.storing import CHECKER_WEIGHTS, ORDER_WEIGHTS
from tests.commands import USER_DIR, coherence

NEWS = [
    "A storm closed the only road to the island on Monday night.",
    "By morning, about two hundred visitors were stranded there.",
    "The school opened its hall, and neighbours brought them blankets and soup.",
    "Engineers finally reopened the road on Thursday.",
]
SOUP = "Peel and dice the parsnips. Cover them with broth and simmer. Blend until smooth. Ladle into bowls."


@pytest.fixture
def loaded_once(english, monkeypatch):
    monkeypatch.setattr(loading, "build_teacher", lambda *_: english)


def test_what_ships_is_small():
    assert ORDER_WEIGHTS.stat().st_size + CHECKER_WEIGHTS.stat().st_size < 15_000_000


def test_it_prefers_a_text_to_its_spoiled_copies(english):
    run_on = [", ".join(sentence[:-1] for sentence in NEWS[:3]) + ".", NEWS[3]]
    junk = [*NEWS, "lamp under seven quickly the of purple and running table " * 2]
    original, *spoiled = english.score([NEWS, NEWS[::-1], [NEWS[1], NEWS[0], *NEWS[2:]], run_on, junk])
    assert max(spoiled) < original and original > -3.5


def test_it_points_at_a_foreign_sentence_and_only_a_repeat_scores_lower(english):
    (score,) = english.score_sentences([[*NEWS[:3], "Whisk the egg whites until stiff.", NEWS[3], NEWS[0]]])
    steps = [step for _, step in score.sentences]
    assert steps[5] == -8 < steps[3] < min(*steps[:3], steps[4])


def test_it_sorts(english):
    story = [NEWS[0], NEWS[1], NEWS[3]]  # the third sentence could stand in two places
    assert english.sort(story[::-1]) == story


def test_a_greeting_and_a_sign_off_cost_less_than_disorder(english):
    framed = f"Sure! Here is a recipe:\n\n{SOUP}\n\nLet me know if you would like more ideas!"
    with_frame, backwards = english.score([framed, english.split(SOUP)[::-1]])
    assert with_frame > backwards


def test_it_is_the_commands_default(english, loaded_once, tmp_path):
    (tmp_path / "texts.txt").write_text(" ".join(NEWS) + "\n")
    (row,) = coherence(f"score {tmp_path}/texts.txt --json").json()
    assert row["reward"] == pytest.approx(english.score([NEWS])[0])


def test_a_file_of_its_name_wins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "english").write_bytes((USER_DIR.parent / "tests/fixtures/v1/order_teacher.pt").read_bytes())
    assert loading.load_teacher("english").order != "next_step"


def test_the_examples_in_the_docstrings_run(loaded_once):
    failed, tried = doctest.testmod(interface)
    assert tried and not failed


def test_it_scores_without_fairseq(english):
    code = (
        "import json, sys; from fairseq_coherence import load\n"
        f"print(json.dumps([load('english').score([{NEWS}]), 'fairseq' in sys.modules]))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert json.loads(result.stdout) == [pytest.approx(english.score([NEWS]), abs=1e-4), False]
    assert result.stderr == ""
