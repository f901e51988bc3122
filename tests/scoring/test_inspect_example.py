import runpy

import pytest

import fairseq_coherence
from tests.commands import USER_DIR


def test_inspects_mock_model_is_scored_and_the_findings_explain_it(checker, tmp_path, monkeypatch):
    inspect_ai = pytest.importorskip("inspect_ai")
    from inspect_ai.model import ModelOutput, ModelUsage, get_model

    def answer(messages, *_):
        text = "Lift it. It never goes flat." if "tyre" in messages[-1].text else "¿Qué tal?"
        output = ModelOutput.from_content("mockllm", text)
        output.usage = ModelUsage()  # or Inspect would download a tokenizer to count with
        return output

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(fairseq_coherence, "load", lambda name, device: checker.teacher, raising=False)
    task = runpy.run_path(str(USER_DIR.parent / "examples/inspect/coherence.py"))["answers"]()
    (log,) = inspect_ai.eval(
        task, get_model("mockllm/model", custom_outputs=answer), log_dir="logs", display="none"
    )
    assert log.status == "success", log.error
    assert [sample.scores["coherence"].explanation for sample in log.samples] == [
        "2. It never goes flat. <- contradicts sentence 1",
        "Not judged: not English",
    ]
    assert log.results.scores[0].metrics["mean"].value == -2
