import pytest

from fairseq_coherence import load
from tests.commands import USER_DIR

GOOD = "Heat the oil. Add the onions. Serve hot."


@pytest.mark.parametrize(
    "completion", ["the " * 300 + ". A cat sat.", f"{GOOD} Then " + "stir it and " * 12, "... !!! ???"]
)
def test_a_loop_inside_a_sentence_or_bare_marks_get_the_lowest_reward(completion):
    reward = load(USER_DIR.parent / "tests/fixtures/v1/next_step_no_source.pt").as_reward()
    hollow, good = reward(prompts=["Soup"] * 2, completions=[completion, GOOD])
    assert hollow == -8 < good
