"""A scorer for Inspect, whose explanation is a teacher's findings, and a task that uses it."""

import anyio
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, Scorer, Target, mean, scorer, stderr
from inspect_ai.solver import TaskState, generate

from fairseq_coherence import load

PROMPTS = ["How do I mend a flat bicycle tyre?", "Why do leaves change colour in autumn?"]


@scorer(metrics=[mean(), stderr()])
def coherence(teacher: str = "english", device: str | None = None) -> Scorer:
    judge = load(teacher, device=device)

    async def score(state: TaskState, target: Target) -> Score:
        answer = state.output.completion
        prompt = [message for message in state.messages if message.role == "user"][-1]
        # In a thread, so that Inspect goes on generating meanwhile.
        (found,) = await anyio.to_thread.run_sync(judge.score_sentences, [answer], [prompt.text])
        metadata = {"signature": judge.signature}
        if found.not_judged:
            return Score.unscored(
                answer=answer, explanation=f"Not judged: {found.not_judged}", metadata=metadata
            )
        lines = [
            f"{finding.sentence + 1}. {found.sentences[finding.sentence][0]} <- {finding.reason}"
            for finding in found.findings
        ]
        explanation = "\n".join(lines) or "No findings."
        return Score(value=found.reward, answer=answer, explanation=explanation, metadata=metadata)

    return score


@task
def answers(teacher: str = "english", device: str | None = None) -> Task:
    samples = [Sample(input=prompt) for prompt in PROMPTS]
    return Task(dataset=samples, solver=generate(), scorer=coherence(teacher, device))
