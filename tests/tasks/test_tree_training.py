"""fairseq-train with the tree tasks."""

import shutil
from pathlib import Path
from statistics import fmean

import pytest
import torch
from fairseq.logging import metrics

from benchmarks.tiny_runs import TRANSFORMER as TINY
from fairseq_coherence import load
from fairseq_coherence.criterions.coaching_kl import CoachingKL, CoachingKLConfig
from fairseq_coherence.data import corpus
from fairseq_coherence.decoding import tree_drafts
from fairseq_coherence.errors import UserError
from fairseq_coherence.tree import oracles
from tests import toy
from tests.commands import coherence, fairseq, train
from tests.shared_tiny_runs import tiny_runs
from tests.tree_runs import build


def weights(folder):
    return torch.load(folder / "checkpoint_last.pt")["model"]


@pytest.mark.learning
def test_the_log_shows_the_schedules_the_trees_and_bleu(reordering):
    epochs = [
        {key: float(value) for key, value in line.items()} for line in reordering.log if "train_beta" in line
    ]
    assert [epochs[number]["train_rho"] for number in (0, 2, 5, 8)] == [1, 1, 0.5, 0]
    assert [epochs[number]["train_beta"] for number in (1, 4, 8)] == pytest.approx([1, 0.605, 0], abs=0.03)
    assert all(3 <= epoch["train_depth"] <= 7 and 1 <= epoch["train_span"] <= 2 for epoch in epochs)
    last = [line for line in reordering.log if "valid_bleu" in line][-1]
    assert float(last["valid_best_bleu"]) >= float(last["valid_bleu"]) > 80
    assert (reordering.folder / "checkpoint_best.pt").exists()


def test_a_resumed_run_equals_an_unbroken_one(pairs, tmp_path):
    schedules = "--anneal-start 2 --anneal-end 9 --rollin-start-epoch 1 --rollin-end-epoch 3 --rollin-sample"
    flags = f"{pairs} --task tree_translation {toy.transformer(8)} {toy.LEARNING} {schedules}"
    flags += " --disable-validation"
    train(f"{flags} --max-update 14 --save-dir {tmp_path}/whole")
    for updates in (6, 14):  # in the middle of the second epoch
        train(f"{flags} --max-update {updates} --save-dir {tmp_path}/broken")
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_update_freq_changes_neither_the_update_nor_the_log(sentences, tmp_path):
    flags = f"{sentences} --task word_reordering {toy.LSTM} --criterion coaching_kl --oracle coaching"
    flags += " --optimizer sgd --lr 0.1 --dropout 0 --max-epoch 1 --required-batch-size-multiple 1"
    flags += " --rollin-end 0 --eval-bleu --use-all-words"
    whole = train(f"{flags} --batch-size 128 --save-dir {tmp_path}/whole")
    split = train(f"{flags} --batch-size 8 --update-freq 16 --save-dir {tmp_path}/split")
    torch.testing.assert_close(weights(tmp_path / "split"), weights(tmp_path / "whole"))
    for ours, theirs in zip(split, whole, strict=True):
        keys = [key for key in ours if key.endswith(("loss", "depth", "span", "beta", "rho", "bleu"))]
        assert len(keys) >= 5
        assert [float(ours[key]) for key in keys] == pytest.approx(
            [float(theirs[key]) for key in keys], abs=2e-3
        )


def test_workers_logs_add_up():
    first = {
        "loss": 2.0,
        "nsentences": 1,
        "beta": 0.5,
        "rho": 1.0,
        "depth": 1,
        "span": 0.0,
        "trees_with_span": 0,
    }
    second = {
        "loss": 6.0,
        "nsentences": 3,
        "beta": 1.5,
        "rho": 3.0,
        "depth": 11,
        "span": 4.5,
        "trees_with_span": 3,
    }
    with metrics.aggregate(new_root=True) as logged:
        CoachingKL.reduce_metrics([first, second])
    assert logged.get_smoothed_values() == {"loss": 2.885, "beta": 0.5, "rho": 1, "depth": 3, "span": 1.5}


def test_a_users_oracle_file_and_left_right_make_chains(sentences, tmp_path, monkeypatch):
    monkeypatch.setattr(oracles, "_ORACLES", dict(oracles._ORACLES))
    code = [
        "from fairseq_coherence import register_oracle",
        "@register_oracle('right_left')",
        "def last(choices):",
    ]
    module = toy.write_lines(
        tmp_path / "mine.py", [*code, "    return choices.valid.flip(1).cumsum(1).flip(1) == 1"]
    )
    for flags, child in [
        ({"oracle": "left_right"}, 1),
        ({"oracle": "right_left", "oracle_module": str(module)}, 2),
    ]:
        task, model = build(sentences)
        criterion = CoachingKL(CoachingKLConfig(**flags), task)
        task.load_dataset("valid")
        batch = task.dataset("valid").collater([task.dataset("valid")[index] for index in range(4)])
        log = criterion(model, batch)[2]
        assert (log["span"], log["depth"]) == (4, log["ntokens"] - 4)
        assert not batch["trajectories"][1][:, child].any()  # the root's other child is `<end>`


def test_the_loaders_trees_change_with_the_epoch_alone(sentences):
    task, _ = build(sentences)
    CoachingKL(CoachingKLConfig(oracle="uniform"), task)
    task.load_dataset("train")
    dataset, trees = task.dataset("train"), []
    for epoch in (1, 2, 1):
        dataset.set_epoch(epoch)
        trees.append(dataset.collater([dataset[index] for index in range(8)])["trajectories"][1].tolist())
    assert trees[0] == trees[2] != trees[1]


@pytest.mark.parametrize(
    ("run", "flags"), [("reordering", f"{toy.LSTM} --end-head off"), ("translation", "")]
)
@pytest.mark.learning
def test_scst_teacher_follows_its_reward(request, run, flags, tmp_path):
    """A reward for the full stop's coming early moves a policy that always put it last."""
    run = request.getfixturevalue(run)
    flags = flags or f"{toy.transformer()} --level-parallel on --slot-context on --kl-weight 0.001"
    code = [
        "from fairseq_coherence import register_reward",
        "@register_reward('early_stop')",
        "def f(s, texts, r):",
    ]
    module = toy.write_lines(
        tmp_path / "mine.py", [*code, "    return [-(t + ' .').split().index('.') for t in texts]"]
    )
    reward = f"--reward-module {module} --reward early_stop --rl-weight 0.999 --baseline leave_one_out"
    log = train(
        f"{run.data} --task {run.task} {flags} --criterion scst_teacher {reward} --samples 2 "
        f"--max-rollout-tokens 10 --finetune-from-model {run.checkpoint} --lr 0.02 --batch-size 32 "
        f"--sample-temperature 4 --max-epoch 4 --validate-interval 4 --no-save --save-dir {tmp_path}"
    )
    # Greedy texts are compared: samples at this temperature are nearly shuffled from the start.
    lines = [toy.foreign(text) if run.task == "tree_translation" else text for text in toy.SPLITS["valid"]]
    before = fmean(f"{text} .".split().index(".") for text in load(run.checkpoint).generate(lines))
    after = -next(float(line["valid_greedy_reward"]) for line in log if "valid_greedy_reward" in line)
    assert before > 4.5 and after < before - 1


@pytest.mark.parametrize("oracle", ["left_right", "coaching"])
def test_scst_teacher_goes_on_imitating_the_oracle_of_its_starting_model(sentences, tmp_path, oracle):
    common = f"{sentences} --task word_reordering {toy.LSTM} --lr 1e-12 --max-update 1 --batch-size 8"

    def supervised_loss(name, start, flags=""):
        log = train(
            f"{common} --criterion scst_teacher --reward bleu1 --max-rollout-tokens 4 {flags} "
            f"--finetune-from-model {tmp_path}/{start}/checkpoint_last.pt --save-dir {tmp_path}/{name}"
        )
        return next(float(line["valid_nll_loss"]) for line in log if "valid_nll_loss" in line)

    train(f"{common} --criterion coaching_kl --oracle {oracle} --save-dir {tmp_path}/imitated")
    other = "coaching" if oracle == "left_right" else "left_right"
    named = supervised_loss("named", "imitated", f"--supervised-oracle {oracle}")
    assert supervised_loss("first", "imitated") == supervised_loss("second", "first") == named
    assert supervised_loss("other", "imitated", f"--supervised-oracle {other}") != named


def test_scst_teacher_keeps_the_depth_cost_and_a_users_oracle(sentences, tmp_path, monkeypatch):
    common = f"{sentences} --task word_reordering {toy.LSTM} --lr 1e-12 --max-update 1 --batch-size 8"
    train(f"{common} --criterion coaching_kl --oracle annealed --depth-cost 2 --save-dir {tmp_path}/imitated")
    flags = f"{common} --criterion scst_teacher --reward bleu1 --max-rollout-tokens 4 --no-save"
    flags += f" --finetune-from-model {tmp_path}/imitated/checkpoint_last.pt --save-dir {tmp_path}"
    costs = []

    def spy(choices):
        costs.append(choices.depth_cost)
        return choices.valid

    monkeypatch.setitem(oracles._ORACLES, "spy", oracles.Oracle("spy", spy, uses_policy=True))
    train(f"{flags} --supervised-oracle spy")
    assert set(costs) == {2}
    with pytest.raises(UserError, match="annealed needs a schedule"):
        train(f"{flags} --supervised-oracle annealed")


@pytest.mark.parametrize("arch", ["tree_transformer", "insertion_tree"])
def test_a_trees_rollouts_hold_no_unknown_word(tmp_path_factory, arch):
    run = tiny_runs(tmp_path_factory).build(
        f"--task tree_translation --arch {arch} {TINY} --criterion scst_teacher --reward bleu1"
    )
    unknown = run.task.target_dictionary.unk()
    run.model.network.output_bias.data[unknown] = 20
    policy = run.task.rollout_policy(run.model.eval(), run.batch)
    rollouts = policy.roll_out(torch.arange(8), 4, 1.0, 6)
    assert any(rollouts.texts) and not any(unknown in text for text in rollouts.texts)
    assert policy.log_probs(rollouts, 1.0).min() > -15


@pytest.mark.parametrize("languages", ["", "-s en", "-s en -t de"])
def test_every_name_that_only_source_gives(tmp_path, languages):
    toy.write_lines(tmp_path / ("train.en" if languages else "train"), ["a b", "", "c"])
    fairseq("preprocess", f"--only-source {languages} --trainpref {tmp_path}/train --destdir {tmp_path}/bin")
    task, model = build(tmp_path / "bin")
    criterion = CoachingKL(CoachingKLConfig(rollin_end=0), task)
    task.load_dataset("train")
    dataset = task.dataset("train")
    assert [task.target_dictionary.string(dataset[index]["target"]) for index in range(3)] == ["a b", "", "c"]
    for indices in ([0, 1, 2], [1]):
        loss = criterion(model, dataset.collater([dataset[index] for index in indices]))[0]
        gradients = torch.autograd.grad(
            loss, list(model.parameters())
        )  # workers need every one, on any batch
        assert all(gradient.isfinite().all() for gradient in gradients)


def test_word_vectors(sentences, tmp_path):
    path = toy.write_lines(tmp_path / "glove.txt", ["cat 0 0 3 0", "other 1 1 1 1", "dog 1 0 0 0"])
    task, model = build(sentences, decoder_embed_path=str(path))
    assert model.network.embedding.weight[task.target_dictionary.index("cat")].tolist() == [0, 0, 1.5, 0]
    with pytest.raises(UserError, match="glove.txt, line 1: --decoder-embed-dim"):
        build(sentences, decoder_embed_path=str(path), decoder_embed_dim=6)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({"level_parallel": "on"}, "--level-parallel on needs --arch tree_transformer"),
        ({"end_head": "yes"}, "--end-head takes on or off"),
        ({"decoder_layers": 0}, "--decoder-layers"),
        ({"dropout": 1.0}, "--dropout"),
        ({"arch": "tree_transformer", "decoder_attention_heads": 3}, "--decoder-attention-heads 3"),
        ({"arch": "lstm"}, "--arch lstm does not fit"),
        ({"task": "tree_translation"}, "--source-lang"),
        ({"task_flags": {"eval_bleu": True, "eval_bleu_args": "beam=4"}}, "--eval-bleu-args"),
        ({"task_flags": {"eval_bleu": True, "eval_bleu_args": '{"prefix_size": 1}'}}, "prefix_size"),
        ({"task_flags": {"eval_bleu": True, "eval_bleu_detok": "mosses"}}, "--eval-bleu-detok"),
    ],
)
def test_mistakes_in_the_model_and_the_task(sentences, flags, complaint):
    with pytest.raises(UserError, match=complaint):
        build(sentences, **flags)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({"oracle": "dependency"}, "--oracle dependency is unknown.*uniform"),
        ({"oracle_module": "missing.py"}, "--oracle-module missing.py"),
        ({"anneal_start": 5}, "--anneal-start needs --anneal-end"),
        ({"rollin_start": 5, "rollin_end": 4}, "--rollin-start must be"),
    ],
)
def test_mistakes_in_the_criterion(sentences, flags, complaint):
    with pytest.raises(UserError, match=complaint):
        CoachingKL(CoachingKLConfig(**flags), build(sentences)[0])


def test_mistakes_about_a_parallel_corpus(pairs, tmp_path):
    with pytest.raises(UserError, match="holds de and en: choose one with --source-lang"):
        build(pairs)
    with pytest.raises(UserError, match="--joined-dictionary"):
        build(pairs, "tree_translation", share_all_embeddings=True)
    with pytest.raises(UserError, match="--criterion cross_entropy does not fit"):
        train(f"{pairs} --task tree_translation {toy.LSTM} --criterion cross_entropy --save-dir {tmp_path}")
    shutil.copytree(pairs, tmp_path / "bin")
    for kind in ("bin", "idx"):
        shutil.copy(pairs / f"train.de-en.en.{kind}", tmp_path / "bin" / f"valid.de-en.en.{kind}")
    with pytest.raises(UserError, match="has 10 lines, but"):
        build(tmp_path / "bin", "tree_translation")[0].load_dataset("valid")


@pytest.mark.parametrize(
    ("arch", "line", "expected"),
    [
        ("tree_lstm", "us . big sees dog the", "the big dog sees us ."),
        ("tree_transformer", "the big ___ sees us .", "the big dog sees us ."),
        ("tree_transformer_iwslt_de_en", ". US SEES DOG BIG THE", "the big dog sees us ."),
    ],
)
def test_version_1_checkpoints_still_decode(arch, line, expected):
    assert (
        load(Path(__file__).parents[1] / "fixtures" / "v1" / f"{arch}.pt").generate(line, beam=3) == expected
    )


def test_a_version_1_insertion_tree_keeps_the_options_that_it_was_trained_with(monkeypatch):
    monkeypatch.setattr(tree_drafts, "fixed_places", lambda *_: None)  # so that it fills the gaps
    writer = load(Path(__file__).parents[1] / "fixtures" / "v1" / "insertion_tree.pt")
    assert (writer.models[0].template_rate, writer.models[0].network.gaps_in_turn) == (0, False)
    source = ". US SEES DOG BIG THE"
    for beam in (1, 3):
        [free], [filled] = writer.hypotheses([source, f"{source}\t___ dog ___ us ___"], beam=beam)
        assert (free.text, free.tree.levels) == ("the big dog sees us .", [[2], [0, 5], [1, 3], [4]])
        assert filled.text == "dog us"
        assert [free.score, filled.score] == pytest.approx([-0.0043571, -0.0009678], abs=1e-5)


def test_fairseqs_own_transformer_resumes_after_eval_bleu(pairs, tmp_path):
    flags = f"{pairs} {toy.transformer(8)} --arch transformer --batch-size 64 --save-dir {tmp_path}"
    flags += """ --eval-bleu --eval-bleu-args '{"beam": 1, "max_len_b": 5}'"""
    train(f"{flags} --max-update 1")
    assert "valid_bleu" in train(f"{flags} --max-update 2")[0]


def test_a_tree_policy_distils_its_corpus(translation, reordering, language_model, tmp_path):
    def distilled(run, flags=""):
        command = f"distill {run.data} --path {run.checkpoint} --destdir {tmp_path}/{run.task} {flags}"
        assert coherence(f"{command} --json").json()["rewritten"] > 115
        return tmp_path / run.task

    folder = distilled(translation, "--beam 1 --max-len-b 3")
    dictionary = corpus.load_dictionary(folder / "dict.en.txt")
    assert corpus.load_binarised(folder / "train.de-en.en", dictionary).sizes.max() == 4

    before = (reordering.data / "train.txt").read_text().splitlines()
    orders = (distilled(reordering, "--beam 1") / "train.txt").read_text().splitlines()
    assert [sorted(text.split()) for text in orders] == [sorted(text.split()) for text in before]

    samples = (distilled(language_model, "--max-len-b 12") / "train.txt").read_text().splitlines()
    assert len(set(samples)) > 50 and sum(map(str.__eq__, samples, before)) < 20
