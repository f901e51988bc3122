"""`--credit siblings` and the defaults of `scst_teacher`, on real models."""

import json
from statistics import fmean

import pytest
import torch

from fairseq_coherence import load
from fairseq_coherence.corpora.typed_records import typed_records
from fairseq_coherence.criterions.scst_settings import SelfCriticalConfig, Settings
from fairseq_coherence.criterions.scst_teacher import SelfCriticalCriterion
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.checkpoints import inspect_checkpoint, saved_settings
from fairseq_coherence.policy import forks
from fairseq_coherence.policy.forks import Branching
from fairseq_coherence.policy.rollout import without_dropout
from fairseq_coherence.restoring import restore
from fairseq_coherence.rewards import registry
from tests.commands import coherence, train
from tests.recipe_run import AT_THE_END, GENERATOR, SIZES, last
from tests.teachers.conftest import next_step_checkpoint  # noqa: F401

ARCHITECTURES = {
    "recipe_gru": SIZES,
    "recipe_checklist": SIZES,
    "lstm": "--encoder-embed-dim 8 --decoder-embed-dim 8 --decoder-out-embed-dim 8",
    "transformer": "--encoder-embed-dim 16 --decoder-embed-dim 16 --encoder-layers 1 --decoder-layers 1 "
    "--encoder-ffn-embed-dim 16 --decoder-ffn-embed-dim 16",
}


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_forks_are_drawn_and_scored_as_whole_texts_would_be(recipe_run, monkeypatch, arch):
    flags = f"--task recipe_generation --arch {arch} {ARCHITECTURES[arch]} --batch-size 8 --lr 1e-2"
    task, model = restore(recipe_run.trained(f"forking-{arch}", f"{flags} --max-update 1"))
    model.requires_grad_()
    task.load_dataset("valid")
    dataset, dictionary = task.dataset("valid"), task.target_dictionary
    batch = dataset.collater([dataset[index] for index in range(3)])
    # What each row was drawn from, by the tokens before it.
    drawn, grow = [], forks.grow

    def recording(stepper, *args):
        logits = stepper.logits

        def recorded(prefixes):
            result = logits(prefixes)
            drawn.extend(zip(prefixes[:, 1:].tolist(), result.clone(), strict=True))
            return result

        stepper.logits = recorded
        return grow(stepper, *args)

    monkeypatch.setattr("fairseq_coherence.models.left_to_right.grow", recording)
    torch.manual_seed(0)
    with without_dropout(model):
        policy = task.rollout_policy(model, batch)
        family = policy.roll_out_forks(
            Branching(3, 0.7, lambda tokens: len(tokens) > 4 or tokens[-1] % 3 == 0), 14
        )
        log_probs, end_logits = policy.fork_log_probs(family, 0.7)
    assert len(family.forks) > 3

    no_words = torch.tensor([dictionary.bos(), dictionary.pad(), dictionary.eos(), dictionary.unk()])
    expected, expected_ends = torch.zeros_like(log_probs), {}
    for row, (fork, tokens) in enumerate(family.siblings):
        text = family.texts[fork.input][: fork.start] + tokens
        source = dataset[int(batch["id"][fork.input])]["source"]
        previous = torch.tensor([[dictionary.eos(), *text[:-1]]])
        logits = model(source[None], torch.tensor([len(source)]), previous)[0][0]
        assert any(torch.allclose(seen, logits[-1], atol=1e-4) for at, seen in drawn if at == text[:-1])
        words = logits[fork.start :].index_fill(1, no_words, -torch.inf)
        expected[row, : len(tokens)] = (words / 0.7).log_softmax(1)[range(len(tokens)), tokens]
        expected_ends[fork] = logits[fork.start, dictionary.eos()] - words[0].logsumexp(0)
    expected_ends = torch.stack(list(expected_ends.values()))
    torch.testing.assert_close((log_probs, end_logits), (expected, expected_ends), atol=1e-4, rtol=1e-4)
    ours, literal = (
        torch.autograd.grad(steps.sum() + ends.sum(), list(model.parameters()), materialize_grads=True)
        for steps, ends in ((log_probs, end_logits), (expected, expected_ends))
    )
    torch.testing.assert_close(ours, literal, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("flags", "teachers", "left_to_right", "expected"),
    [
        ({}, ["next_step"], True, ("next_step", "siblings", 0.7, "greedy", 4, 0.5, 4)),
        ({"rl_weight": 1}, ["next_step"], True, ("next_step", "siblings", 1, "greedy", 4, 0.5, 0)),
        ({}, ["next_step"], False, ("next_step", "sequence", 0.97, "greedy", 1, 0.5, None)),
        ({}, ["relative"], True, ("relative_order+bleu4", "sequence", 0.97, "greedy", 1, 0.5, None)),
        (
            {"reward": "bleu1", "rl_weight": 0},
            [],
            True,
            ("bleu1", "sequence", 0, "greedy", 1, 0.5, None),
        ),
    ],
)
def test_the_defaults_follow_the_teacher(flags, teachers, left_to_right, expected):
    assert Settings.of(SelfCriticalConfig(**flags), teachers, left_to_right, True) == Settings(*expected)


@pytest.mark.parametrize(
    ("flags", "has_references", "message"),
    [
        ({"samples": 1}, True, "--samples 2"),
        ({"baseline": "greedy"}, True, "leave out --baseline"),
        ({"end_bias": 1.0, "credit": "sequence"}, True, "--end-bias needs --credit siblings"),
        ({"unlikelihood_weight": 0.0, "reward": "bleu1"}, True, "--unlikelihood-weight needs --credit"),
        ({"reward": "next_step+bleu4"}, False, "bleu4 compares with a reference"),
        ({"rl_weight": 0.9}, False, "only prompts"),
    ],
)
def test_flags_that_do_not_go_together_are_named(flags, has_references, message):
    with pytest.raises(UserError, match=message):
        Settings.of(SelfCriticalConfig(**flags), ["next_step"], True, has_references)


@pytest.mark.learning
def test_a_teacher_alone_trains_with_siblings_and_the_end_bias_sets_the_length(
    recipe_run,
    next_step_checkpoint,  # noqa: F811
    tmp_path,
):
    def words(bias):
        flags = f"--teacher {next_step_checkpoint} --end-bias={bias} --lr 3e-2"
        return last(recipe_run.finetune(tmp_path / str(bias), flags, updates=25), "valid")[
            "valid_greedy_words"
        ]

    assert words(9) < 0.5 * words(-9)
    saved = saved_settings(inspect_checkpoint(tmp_path / "9" / "checkpoint_last.pt"), "criterion")
    assert (saved["reward"], str(saved["credit"]), saved["rl_weight"]) == ("next_step", "siblings", 0.7)


@pytest.mark.learning
def test_siblings_raise_the_teachers_score(recipe_run, next_step_checkpoint, tmp_path):  # noqa: F811
    teacher = load(next_step_checkpoint)
    sources = [
        source
        for source, _ in typed_records((recipe_run.bin / "test.jsonl").read_text().splitlines(), "test")
    ] * 8

    def score(checkpoint):
        texts = load(checkpoint).generate(sources, sampling=True, beam=1, seed=1, max_len_b=90)
        return fmean(teacher.score(texts, sources))

    def tuned(name, reward, updates):
        """With no likelihood, which would raise the score too."""
        flags = f"--teacher {next_step_checkpoint} --reward={reward} --rl-weight 1 --sample-temperature 1"
        recipe_run.finetune(tmp_path / name, f"{flags} --lr 2e-3", updates)
        return score(tmp_path / name / "checkpoint_last.pt")

    before = score(recipe_run.writer)
    assert tuned("taught", "next_step", 80) > before + 0.1
    assert tuned("opposed", "-1*next_step", 20) < before - 0.1


@pytest.mark.learning
def test_a_users_sentence_reward_trains_beside_a_whole_text_term_and_a_penalty(recipe_run, tmp_path):
    module = tmp_path / "no_and.py"
    module.write_text(
        "from fairseq_coherence import register_reward\n"
        "@register_reward('no_and')\n"
        "def no_and(sources, hypotheses, references):\n"
        "    texts = [[each for each in text.split('.') if each.strip()] for text in hypotheses]\n"
        "    return [[-3 * each.split().count('and') for each in text] for text in texts]\n"
    )
    flags = f"--reward no_and+bleu1 --reward-module {module} --credit siblings --kl-weight 0.01 --lr 1e-2"
    flags += f" --rl-weight 1 --sample-temperature 0.7 --dump-samples {tmp_path}/dump"
    logs = recipe_run.finetune(tmp_path, flags, updates=15)
    del registry.REGISTERED["no_and"]
    rollouts = [
        json.loads(line)["samples"][0]["text"] for line in (tmp_path / "dump").read_text().splitlines()
    ]
    assert " ".join(rollouts[-16:]).count(" and ") < 0.6 * " ".join(rollouts[:16]).count(" and ")
    assert last(logs, "train")["train_kl"] > 0


def test_a_run_with_no_model_to_start_from_is_refused(recipe_run, tmp_path):
    with pytest.raises(UserError, match="no model to start from.*--finetune-from-model"):
        train(f"{recipe_run.bin} {GENERATOR} --criterion scst_teacher --reward bleu1 --save-dir {tmp_path}")


def test_rewards_split_at_the_corpus_delimiters_and_rollouts_hold_no_unknown_word(tmp_path, monkeypatch):
    lines = [f"rare{number} odd{number} ; new{number} b ; c ." for number in range(30)]
    (tmp_path / "texts.txt").write_text("\n".join(lines))
    prepare = f"prepare documents {tmp_path}/texts.txt --tokenized --delimiters ';' . --vocab-size 10"
    assert coherence(f"{prepare} --destdir {tmp_path}/bin").code == 0
    flags = f"{tmp_path}/bin {GENERATOR.replace('recipe_generation', 'document_generation')} {AT_THE_END}"
    train(f"{flags} --lr 1e-2 --max-update 2 --save-dir {tmp_path}/mle")
    seen = []

    def one_each(sources, hypotheses, references):
        seen.extend(hypotheses)
        return [[1.0] * (sum(word in ";." for word in text.split()[:-1]) + bool(text)) for text in hypotheses]

    monkeypatch.setitem(registry.REGISTERED, "one_each", one_each)
    train(
        f"{flags} --criterion scst_teacher --reward one_each --finetune-from-model "
        f"{tmp_path}/mle/checkpoint_last.pt --lr 0 --max-update 1 --save-dir {tmp_path}/scst "
        "--sample-temperature 1"
    )
    assert any("; " in text for text in seen) and not any("<unk>" in text for text in seen)


def test_a_teacher_that_the_reward_does_not_use_is_refused(recipe_run, tmp_path):
    with pytest.raises(UserError, match="--teacher would not be used: add relative_order"):
        recipe_run.finetune(tmp_path, f"--reward bleu1 --teacher {recipe_run.teacher}")


@pytest.mark.parametrize(
    ("given", "has_references", "used"), [(None, True, 4), (None, False, 0), (0, True, 0), (2, False, 2)]
)
def test_copies_cost_by_default_only_where_references_hold_the_model(
    recipe_run,
    next_step_checkpoint,  # noqa: F811
    monkeypatch,
    given,
    has_references,
    used,
):
    task, _ = restore(recipe_run.writer)
    monkeypatch.setattr(type(task), "has_references", has_references, raising=False)
    cfg = SelfCriticalConfig(teacher=str(next_step_checkpoint), unlikelihood_weight=given)
    assert SelfCriticalCriterion(cfg, task).siblings.unlikelihood_weight == used
