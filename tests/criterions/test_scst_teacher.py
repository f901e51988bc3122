import json
import logging
import shutil

import pytest
import torch

from fairseq_coherence import load
from fairseq_coherence.criterions.scst_teacher import SelfCriticalConfig, SelfCriticalCriterion
from fairseq_coherence.errors import UserError
from fairseq_coherence.metrics.overlap import bleu
from fairseq_coherence.policy.monitoring import CollapseWatch
from fairseq_coherence.restoring import restore
from fairseq_coherence.rewards import registry
from fairseq_coherence.tasks.recipe_generation import RecipeGenerationConfig, RecipeGenerationTask
from fairseq_coherence.text.sentences import split_sentences
from tests import literal
from tests.commands import coherence, fairseq, generate, lines_of, train
from tests.recipe_run import AT_THE_END, GENERATOR, TEACHER, last, weights


def test_the_loss_is_equations_11_15_and_16_to_the_letter(recipe_run):
    task, model = restore(recipe_run.writer)
    task.load_dataset("valid")
    dataset, dictionary, teacher = task.dataset("valid"), task.target_dictionary, load(recipe_run.teacher)
    model.decoder.network.dropout.p = model.encoder.network.dropout.p = 0
    cfg = SelfCriticalConfig(teacher=str(recipe_run.teacher), credit="sentence", rl_weight=0.8)
    criterion = SelfCriticalCriterion(cfg, task)
    play, episodes = criterion.method.play, []
    criterion.method.play = lambda *args, **kwargs: episodes.append(play(*args, **kwargs)) or episodes[0]
    batch = dataset.collater([dataset[index] for index in range(3)])
    torch.manual_seed(0)
    loss, size, _ = criterion(model.train(), batch)

    def logits(item, tokens):
        return model(item["source"][None], None, torch.tensor([[dictionary.eos(), *tokens[:-1]]]))[0][0]

    def order_rewards(text, gold):
        sentences, gold_sentences = (split_sentences(ids, [dictionary.index(".")]) for ids in (text, gold))
        rewards = literal.relative_rewards(teacher.network, sentences, gold_sentences)
        return [reward for reward, words in zip(rewards, sentences, strict=True) for _ in words] + rewards[
            -1:
        ]

    reinforcement, likelihood = [], []
    for row, index in enumerate(batch["id"].tolist()):
        item, (sample, greedy) = dataset[index], episodes[0].rollouts.texts[row::3]
        target = item["target"].tolist()
        likelihood += [
            -step.log_softmax(0)[token] for step, token in zip(logits(item, target), target, strict=True)
        ]
        overlap = bleu(sample, target[:-1], 4, smooth=True) - bleu(greedy, target[:-1], 4, smooth=True)
        ours, baseline = order_rewards(sample, target[:-1]), order_rewards(greedy, target[:-1]) + [0] * 99
        actions = [*sample, dictionary.eos()][: episodes[0].rollouts.lengths[row]]
        for t, (step, token) in enumerate(zip(logits(item, actions), actions, strict=True)):
            log_prob = (step[2:] / 0.5).log_softmax(0)[token - 2]  # <s> and <pad> are never sampled
            reinforcement.append(-(ours[t] - baseline[t] + overlap) * log_prob)
    expected = 0.8 * torch.stack(reinforcement).mean() + 0.2 * torch.stack(likelihood).mean()
    assert abs(torch.stack(reinforcement).mean()) > 1e-3
    torch.testing.assert_close(loss / size, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.learning
def test_fine_tuning_follows_a_users_reward(recipe_run, tmp_path):
    module = tmp_path / "brevity.py"
    module.write_text(
        "from fairseq_coherence import register_reward\n"
        "@register_reward('brevity')\n"
        "def brevity(sources, hypotheses, references):\n"
        "    return [-len(text.split()) / 100 for text in hypotheses]\n"
    )
    flags = f"--reward brevity --reward-module {module} --baseline leave_one_out --sample-temperature 1"
    valid = last(recipe_run.finetune(tmp_path, f"{flags} --rl-weight 1 --lr 1e-2", updates=25), "valid")
    del registry.REGISTERED["brevity"]
    assert valid["valid_greedy_words"] < 0.5 * valid["valid_reference_words"]
    assert valid["valid_loss"] == pytest.approx(valid["valid_greedy_words"] / 100, abs=1e-3)


def test_validation_reports_what_generate_and_score_give(recipe_run, tmp_path):
    teachers = f"--teacher {recipe_run.teacher} --teacher {recipe_run.absolute_teacher}"
    reward = "relative_order+bleu4+0.5*absolute_order+bleu1+rouge_l+cider+chrf+ingredient_coverage"
    dump = tmp_path / "samples.jsonl"
    flags = f"{teachers} --reward {reward} --credit to_go --samples 2 --dump-samples {dump}"
    flags += " --max-rollout-tokens 100"
    logs = recipe_run.finetune(
        tmp_path, f"{flags} --best-checkpoint-metric joint_reward --maximize-best-checkpoint-metric"
    )
    valid, training = last(logs, "valid"), last(logs, "train")
    decoding = f"--path {tmp_path}/checkpoint_best.pt --gen-subset valid --beam 1 --max-len-b 100"
    (tmp_path / "out").write_text(generate(f"{recipe_run.bin} --task recipe_generation {decoding}"))
    for name, teacher in (("relative", recipe_run.teacher), ("absolute", recipe_run.absolute_teacher)):
        scored = coherence(f"score --teacher {teacher} {tmp_path}/out --summary --json").json()
        assert valid[f"valid_greedy_{name}_order"] == pytest.approx(scored["reward"], abs=1e-3)
    assert valid["valid_loss"] == pytest.approx(-valid["valid_greedy_reward"], abs=1e-3)
    assert 0 < valid["valid_joint_reward"] < valid["valid_greedy_bleu4"] * 2

    records = [json.loads(line) for line in dump.read_text().splitlines()]
    assert [record["update"] for record in records] == [1] * 8 + [2] * 8
    samples = [sample for record in records for sample in record["samples"]]
    assert len(samples) == 32
    assert training["train_sample_bleu1"] == pytest.approx(
        sum(s["rewards"]["bleu1"] for s in samples) / 32, abs=1e-3
    )
    for record in records:
        for text in (record["greedy"], *record["samples"]):
            assert text["rewards"]["bleu1"] == pytest.approx(
                bleu(text["text"].split(), record["reference"].split(), 1)
            )
    assert training["train_entropy"] > 0 and "train_greedy_repeated_sentences" in training
    assert weights(tmp_path / "checkpoint_best.pt").keys() == weights(recipe_run.writer).keys()


@pytest.mark.parametrize("job", ["scst", "scheduled_sampling", "teacher"])
def test_a_resumed_run_equals_an_unbroken_one(recipe_run, tmp_path, job):
    flags = {
        "scst": f"{GENERATOR} --criterion scst_teacher --teacher {recipe_run.teacher} --kl-weight 0.1 "
        f"--finetune-from-model {recipe_run.writer} --lr 3e-3",
        "scheduled_sampling": f"{GENERATOR} --criterion scheduled_sampling --schedule-updates 1 --lr 3e-3",
        "teacher": f"{TEACHER} --teacher-objective contrastive",
    }[job]
    for folder, updates in (("unbroken", 4), ("resumed", 2), ("resumed", 4)):
        train(f"{recipe_run.bin} {flags} {AT_THE_END} --max-update {updates} --save-dir {tmp_path / folder}")
        if updates == 2:
            shutil.copy(tmp_path / "resumed/checkpoint_last.pt", tmp_path / "halfway.pt")
    unbroken, resumed = (weights(tmp_path / name / "checkpoint_last.pt") for name in ("unbroken", "resumed"))
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)
    assert any(
        not torch.equal(tensor, unbroken[name]) for name, tensor in weights(tmp_path / "halfway.pt").items()
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reward": "relative_order", "teacher": None}, "needs a teacher.*--order relative"),
        ({"reward": "absolute_order", "teacher": "{teacher}"}, "--teacher is relative.*--order absolute"),
        ({"teacher": "{writer}"}, "--teacher .* was trained with --task recipe_generation"),
        ({"teacher": "{teacher}:{teacher}"}, "second relative teacher"),
        ({"teacher": "absent.pt"}, "absent.pt: no such"),
        ({"teacher": "{teacher}", "dump_samples": "{teacher}"}, "would overwrite"),
        ({"reward": "blue4"}, "no term 'blue4'. Choose from"),
        ({"baseline": "leave_one_out", "samples": 1}, "--samples 2"),
        ({"rl_weight": 1.5}, "--rl-weight must be from 0 to 1"),
        ({"sample_temperature": 0}, "--sample-temperature"),
        ({"supervised_oracle": "uniform"}, "--supervised-oracle is for tree policies"),
    ],
)
def test_a_mistaken_setting_names_its_cause(recipe_run, settings, message):
    paths = {"teacher": recipe_run.teacher, "writer": recipe_run.writer}
    settings = {k: v.format(**paths) if isinstance(v, str) else v for k, v in settings.items()}
    task = RecipeGenerationTask(RecipeGenerationConfig(data=str(recipe_run.bin)))
    with pytest.raises(UserError, match=message):
        SelfCriticalCriterion(SelfCriticalConfig(**settings), task)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--best-checkpoint-metric joint_reward", "needs --reward with relative_order"),
        ("--best-checkpoint-metric bleu", "needs --eval-bleu"),
        ("--best-checkpoint-metric greedy_reward", "--maximize-best-checkpoint-metric"),
        ("--arch recipe_checklist", "trained with --arch recipe_gru"),
        ("--decoder-hidden-size 32", "size flags.*--decoder-hidden-size 48"),
    ],
)
def test_a_mistaken_run_names_its_cause(recipe_run, tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        recipe_run.finetune(tmp_path, f"--reward bleu4 {flags}")


def test_the_collapse_warning_comes_once(caplog):
    watch = CollapseWatch("")
    with caplog.at_level(logging.WARNING):
        for length in [60, 20, 50]:
            watch.observe_lengths(length, 70)
        assert not caplog.records
        for _ in range(20):
            watch.observe_lengths(2, 70)
    assert len(caplog.records) == 1 and "collapsing" in caplog.text


def test_texts_that_were_short_from_the_start_have_not_collapsed(caplog):
    watch = CollapseWatch("")
    with caplog.at_level(logging.WARNING):
        for length, updated in [(60, False), (2, False), (1, False)]:
            watch.observe_lengths(length, 70, warn=updated)
        watch = CollapseWatch("")
        for length in (20, 18, 21):
            watch.observe_lengths(length, 70)
    assert not caplog.records


@pytest.mark.parametrize(
    "arch",
    [
        "lstm --encoder-hidden-size 16 --decoder-hidden-size 16 --decoder-out-embed-dim 16",
        "transformer --encoder-layers 1 --decoder-layers 1 "
        "--encoder-ffn-embed-dim 16 --decoder-ffn-embed-dim 16",
    ],
)
def test_fairseqs_own_translation_models_are_rewarded_on_whole_words(recipe_run, tmp_path, arch):
    def split(text):
        return " ".join(f"{word[:3]}@@ {word[3:]}" if len(word) > 4 else word for word in text.split())

    (tmp_path / "text.a").write_text(
        "".join(" ".join(text.split()[:9]) + "\n" for text in recipe_run.references)
    )
    (tmp_path / "text.b").write_text("".join(split(text) + "\n" for text in recipe_run.references))
    data = tmp_path / "bin"
    fairseq(
        "preprocess", f"-s a -t b --trainpref {tmp_path}/text --validpref {tmp_path}/text --destdir {data}"
    )
    flags = f"{data} --task translation --arch {arch} --batch-size 4"
    flags += " --encoder-embed-dim 16 --decoder-embed-dim 16"
    train(f"{flags} {AT_THE_END} --lr 1e-2 --max-update 2 --save-dir {tmp_path}/mle")
    logs = train(
        f"{flags} {AT_THE_END} --lr 1e-3 --max-update 2 --save-dir {tmp_path}/scst --criterion scst_teacher "
        f"--finetune-from-model {tmp_path}/mle/checkpoint_best.pt --teacher {recipe_run.teacher} "
        "--kl-weight 0.1 --reward relative_order+chrf+cider --max-rollout-tokens 20 "
        f"--dump-samples {tmp_path}/samples.jsonl"
    )
    assert "train_kl" in last(logs, "train")
    for record in map(json.loads, (tmp_path / "samples.jsonl").read_text().splitlines()):
        assert record["reference"] == recipe_run.references[record["id"]]
        assert "@@" not in record["samples"][0]["text"]

    checkpoint = tmp_path / "scst/checkpoint_best.pt"
    output = generate(f"{data} --path {checkpoint} --gen-subset valid --beam 1 --max-len-b 9")
    assert len(lines_of(output)) == len(recipe_run.references)
    written = load(checkpoint, data=data).generate(lines_of(output, "S")[0][0], max_len_b=9)
    assert written == (lines_of(output)[0][0] + " ").replace("@@ ", "").strip()
    with pytest.raises(UserError, match="data=folder"):
        load(checkpoint)
