from statistics import fmean

import lxml.html
import pytest

from tests.commands import coherence


def test_the_report_shades_as_score_does_with_no_reference(recipe_run, next_step_checkpoint, tmp_path):
    texts, recipes, page = recipe_run.bin / "test.ref", recipe_run.bin / "test.jsonl", tmp_path / "page"
    inputs = f"--teacher {next_step_checkpoint}"
    scored = coherence(f"score {texts} {inputs} --src {recipes} --json").json()
    worst = min(scored, key=lambda text: text["reward"])
    for flag in ("--src", "--recipes"):
        report = coherence(
            f"report --hyp {texts} {inputs} {flag} {recipes} --pick worst --output {page} --json"
        ).json()
        reward = report["systems"][0]["scores"]["teacher_reward"]
        assert reward == pytest.approx(fmean(text["reward"] for text in scored), abs=1e-5)
        *shades, _end = map(float, lxml.html.parse(page).xpath("//article[1]//span/@title"))
        assert shades == pytest.approx([sentence["reward"] for sentence in worst["sentences"]], abs=1e-3)
