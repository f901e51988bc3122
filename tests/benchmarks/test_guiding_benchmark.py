import json
import shutil
from pathlib import Path

import pytest

from benchmarks import guiding
from tests.pretrained.tiny_models import saved_model
from tests.stories import STORIES

TEACHER = Path(__file__).parents[1] / "fixtures" / "v1" / "next_step.pt"


@pytest.mark.parametrize(
    ("text", "kept"),
    [("It ran. It ran to", ["It ran."]), ("It ran. It sat.", ["It ran.", "It sat."]), ("It", ["It"])],
)
def test_only_whole_sentences_are_judged(text, kept):
    assert guiding.whole_sentences(text) == kept


def test_the_measures_run_and_resume(tmp_path):
    stories = [{"sentences": [first, *rest]} for first, rest in STORIES.items()]
    (tmp_path / "test.jsonl").write_text("".join(json.dumps(story) + "\n" for story in stories))
    (tmp_path / "judge-4000-500").mkdir()
    shutil.copy(TEACHER, tmp_path / "judge-4000-500" / "checkpoint_last.pt")
    model = saved_model(tmp_path / "model", "gpt2", spread=10)

    def measured():
        for measure in ("stories", "time"):
            guiding.main(
                f"{measure} {tmp_path} {tmp_path} --model {model} --teacher {TEACHER} --tokens 8".split()
            )
        return [json.loads((tmp_path / f"{measure}.json").read_text()) for measure in ("stories", "time")]

    quality, speed = measured()
    rows, gain = quality["rows"], quality["gains"]["guided - sampled"]
    assert gain["delta"] == pytest.approx(rows["guided"]["judge"] - rows["sampled"]["judge"])
    assert speed["spread"][0] <= speed["ratio"] <= speed["spread"][1]
    shutil.rmtree(model)
    assert measured() == [quality, speed]
