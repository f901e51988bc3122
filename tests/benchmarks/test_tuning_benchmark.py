import json
from pathlib import Path

import pytest

from benchmarks import faults, tuning
from fairseq_coherence import load
from tests.pretrained.tiny_models import saved_model
from tests.stories import STORIES

TEACHER = Path(__file__).parents[1] / "fixtures" / "v1" / "next_step.pt"


def says_not(judge, pairs):
    return {pair: "contradiction" if " not " in pair[1] else None for pair in pairs}


def test_each_sentence_gets_its_first_fault(monkeypatch):
    monkeypatch.setattr(faults.Entailment, "labels", says_not)
    text = [
        "ann found a KEY!",
        "Then Ann found a key.",
        "It was not a key.",
        "She ran.",
        "Go on, go on, go on, go on.",
    ]
    found = faults.faults(["Ann found a key."] * 2, [text, []], faults.Entailment("unused", None))
    assert found == [["exact", "ngram", "contradiction", None, "ngram"], ["empty"]]


def test_the_table_counts_blind_verdicts_by_their_hidden_sides(tmp_path, monkeypatch):
    monkeypatch.setattr(faults.Entailment, "labels", says_not)
    monkeypatch.setattr(tuning.Benchmark, "story_teacher", load(TEACHER))
    for split in ("valid", "test"):
        stories = (json.dumps({"sentences": [first, *rest]}) + "\n" for first, rest in STORIES.items())
        (tmp_path / f"{split}.jsonl").write_text("".join(stories))
    (tmp_path / "test-3").mkdir()
    (tmp_path / "test-3" / "tuned.texts.json").write_text(json.dumps(["Tuned. Tuned.", "Tuned.", "Tuned."]))
    command = f"{tmp_path} {tmp_path} --model {saved_model(tmp_path / 'model', 'gpt2')} --tokens 4"
    command += " --rows untuned tuned people"
    tuning.main(command.split())
    sides = [
        line.split(":")[0].strip()
        for line in (tmp_path / "pairs.txt").read_text().splitlines()
        if "Tuned." in line
    ]
    (tmp_path / "verdicts.txt").write_text(f"{sides[0]} {sides[1]} =")
    tuning.main(command.split())
    result = json.loads((tmp_path / "tuning.json").read_text())
    assert result["reading"] == {"tuned": 2, "tie": 1, "verdicts": f"{sides[0]}{sides[1]}="}
    assert (result["rows"]["tuned"]["exact"], result["rows"]["people"]["faulty"]) == pytest.approx((25, 0))


def test_grpo_trains_for_as_long_as_we_did_and_its_best_snapshot_is_chosen_on_validation(
    tmp_path, monkeypatch
):
    pytest.importorskip("trl")
    monkeypatch.setattr(faults.Entailment, "labels", says_not)
    monkeypatch.setattr(tuning.Benchmark, "story_teacher", load(TEACHER))
    for split in ("train", "valid", "test"):
        stories = (json.dumps({"sentences": [first, *rest]}) + "\n" for first, rest in STORIES.items())
        (tmp_path / f"{split}.jsonl").write_text("".join(stories) * 2)
    (tmp_path / "adapters-1.json").write_text(json.dumps({"seconds": 2}))
    command = f"{tmp_path} {tmp_path} --model {saved_model(tmp_path / 'model', 'gpt2')} --tokens 4"
    tuning.main(f"{command} --teacher {TEACHER} --rows grpo grpo-penalised".split())
    result = json.loads((tmp_path / "tuning.json").read_text())
    assert result["grpo-1"]["seconds"] >= 2 and result["grpo-1"]["updates"] >= 1
    assert list(result["rows"]) == ["grpo", "grpo-penalised"]
    assert [each["setting"] for each in result["settings-grpo-1"]] == ["1", "2", "3", "4"]
    assert [each["setting"] for each in result["settings-grpo-penalised-1"]] == tuning.SETTINGS
    shares = [{"setting": name, "faulty": share} for name, share in zip("1234", (9, 3, 5, 7), strict=True)]
    (tmp_path / "settings-grpo-1.json").write_text(json.dumps(shares))
    opened = []
    snapshot = tuning.Benchmark._snapshot
    monkeypatch.setattr(
        tuning.Benchmark, "_snapshot", lambda *args: opened.append(args[2]) or snapshot(*args)
    )
    (tmp_path / "test-6" / "grpo.texts.json").unlink()
    tuning.main(f"{command} --teacher {TEACHER} --rows grpo".split())
    assert opened == ["2"]
