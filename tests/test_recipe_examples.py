import runpy
import sys

import pytest

from fairseq_coherence import load
from tests.warm_shell import ROOT, shell


@pytest.mark.learning
def test_a_plain_loop_learns_the_order_from_the_teachers_score(recipe_run, monkeypatch, capsys):
    text = (
        "Warm the oil over medium heat. Cook the leeks for 5 minutes. Blend until smooth. Add salt to taste."
    )
    monkeypatch.setattr(sys, "argv", ["order_steps.py", str(recipe_run.teacher), text])
    runpy.run_path(str(ROOT / "examples/reward_function/order_steps.py"))
    before, after = (float(line.split()[0]) for line in capsys.readouterr().out.splitlines())
    assert after > max(before, 0.5)


def test_the_guided_system_runs_though_most_recipes_are_over_its_limit(recipe_run, tmp_path):
    lengths = sorted(len(line.split()) for line in (recipe_run.bin / "train.ref").read_text().splitlines())
    limit = lengths[len(lengths) // 3]
    script = f"MAX_WORDS={limit} {ROOT}/examples/recipes/guided.sh out {recipe_run.folder}/recipes.jsonl"
    result = shell(script, tmp_path, shrink=True)
    assert result.returncode == 0, result.stderr
    assert "after fine-tuning" in result.stdout and f"--max-words {limit}" in result.stderr


def test_the_hydra_commands_of_the_readme_train_all_three_models(recipe_run, tmp_path):
    (tmp_path / "bin").symlink_to(recipe_run.bin)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    commands = (ROOT / "examples/recipes/README.md").read_text().split("```console\n")[-1].split("```")[0]
    brief = "optimization.max_update=1 dataset.batch_size=2 dataset.max_valid_steps=0 dataset.num_workers=0"
    result = shell(commands.replace('/bin"', f'/bin {brief}"'), tmp_path)
    assert result.returncode == 0, result.stderr
    assert load(tmp_path / "teacher/checkpoint_best.pt").order == "relative"
    assert "valid_greedy_relative_order" in result.stdout
    assert load(tmp_path / "scst/checkpoint_best.pt").models[0].decoder.network.gru.hidden_size == 256
