"""A tree task is right with no flags but its name, a model and a length."""

import json
import subprocess
import sys
from argparse import Namespace

import pytest
import torch

from fairseq_coherence import load
from fairseq_coherence.data.tree_dataset import TreeDataset
from fairseq_coherence.decoding.tree_end_tuning import of_all_lengths
from fairseq_coherence.decoding.tree_generator import Prompt
from fairseq_coherence.errors import UserError
from tests import toy
from tests.commands import USER_DIR, coherence, fairseq, generate, train
from tests.toy import best
from tests.tree_runs import build
from tests.warm_shell import shell

INSERTION = f"{toy.transformer(8)} --arch insertion_tree --num-workers 0"


@pytest.fixture(scope="module")
def subwords(tmp_path_factory):
    """A corpus of Moses' tokens and subwords."""
    folder = tmp_path_factory.mktemp("subwords")
    lines = [text.replace(" .", ".").replace("cook", "cook's pet").capitalize() for text in toy.SENTENCES]
    files = {}
    for split, texts in {"train": lines[20:], "valid": lines[:10], "test": lines[10:20]}.items():
        source = toy.write_lines(folder / f"{split}.de", map(toy.foreign, texts))
        files[split] = f"{source} {toy.write_lines(folder / f'{split}.en', texts)}"
    splits = f"{files['train']} --valid {files['valid']} --test {files['test']}"
    coherence(f"prepare parallel {splits} --vocab-size 60 --destdir {folder}/bin --json").json()
    return folder / "bin"


@pytest.fixture(scope="module")
def plain_run(subwords):
    """What fairseq-train printed, given only sizes and a length."""
    flags = f"--task tree_translation {INSERTION} --max-update 4 --save-dir {subwords.parent}/run"
    flags += " --eval-bleu --eval-bleu-print-samples"
    return fairseq("train", f"{subwords} {flags}")


def decoding(subwords):
    return (
        f"{subwords} --task tree_translation --path {subwords.parent}/run/checkpoint_best.pt --max-len-b 20"
    )


def test_the_checkpoint_holds_the_defaults_that_it_was_trained_with(subwords, plain_run):
    cfg = torch.load(subwords.parent / "run/checkpoint_best.pt")["cfg"]
    assert (cfg["model"]["template_rate"], cfg["model"]["gap_order"]) == (0.6, "in_turn")
    assert (cfg["criterion"]["_name"], cfg["criterion"]["oracle"]) == ("coaching_kl", "auto")
    assert (cfg["optimizer"]["_name"], cfg["lr_scheduler"]["total_num_update"]) == ("adam", 4)
    flags = f"--task tree_translation {INSERTION} --max-update 5 --save-dir {subwords.parent}/run"
    with pytest.raises(UserError, match="--template-rate 0.6, --oracle auto: use a new --save-dir"):
        fairseq("train", f"{subwords} {flags} --oracle phrases --template-rate 0.3")


def test_a_rewarded_policy_is_not_resumed_without_its_oracle(subwords, plain_run, tmp_path):
    flags = f"{subwords} --task tree_translation {INSERTION} --criterion scst_teacher --reward bleu1"
    flags += f" --max-rollout-tokens 3 --disable-validation --save-dir {tmp_path}"
    start = f"--finetune-from-model {subwords.parent}/run/checkpoint_best.pt"
    train(f"{flags} {start} --max-update 1")
    with pytest.raises(UserError, match="takes its oracle from --finetune-from-model"):
        train(f"{flags} --max-update 2")
    assert "imitates the left_right oracle" in fairseq(
        "train", f"{flags} {start} --optimizer adam --max-update 2"
    )


@pytest.mark.learning
def test_training_finds_the_end_threshold_and_decoding_uses_it(translation, tmp_path):
    """The policy's end head is rescaled, so that it decides at 0.7 as it had learned to at 0.5."""
    state = torch.load(translation.checkpoint)
    state["model"]["network.end_head.weight"].mul_(0.02)
    state["model"]["network.end_head.bias"].mul_(0.02).add_(torch.tensor(0.7).logit())
    torch.save(state, tmp_path / "start.pt")
    flags = f"{translation.data} --task tree_translation {toy.transformer()} --level-parallel on"
    flags += f" --finetune-from-model {tmp_path}/start.pt --lr 1e-9 --max-update 1 --save-dir {tmp_path}"
    train(f"{flags} --valid-subset train --ignore-unused-valid-subsets")
    tuned = f"{translation.flags} --path {tmp_path}/checkpoint_best.pt --beam 1"
    assert best(generate(tuned)) == toy.SPLITS["test"] != best(generate(f"{tuned} --end-threshold 0.5"))

    writer = load(tmp_path / "checkpoint_best.pt")
    writer.models[0].end_thresholds[1] = 0.8
    searches = [{"beam": 1}, {"beam": 3}, {"sampling": True}, {"score_reference": True}]
    generators = [writer.task.build_generator(writer.models, Namespace(**flags)) for flags in searches]
    assert [generator.end_threshold for generator in generators] == [0.7, 0.8, 0.5, 0.5]


def test_the_threshold_is_tuned_on_long_lines_too_where_they_alternate_with_short_ones():
    lengths = [3, 20] * 50
    dataset = TreeDataset([], lengths)
    for most in (10, 25, 50):
        chosen = [lengths[index] for index in of_all_lengths(dataset, range(100), most)]
        assert len(chosen) == most and abs(chosen.count(3) - chosen.count(20)) <= 1


def test_validation_bleu_is_of_whole_words(plain_run):
    assert "example reference" in plain_run and "▁" not in plain_run


def test_generated_lines_are_plain_text_and_tokenised_references_are_refused(subwords, plain_run, tmp_path):
    output = generate(f"{decoding(subwords)} --score-reference")
    typed = (subwords.parent / "test.en").read_text().splitlines()
    assert best(output, "T") == best(output, "D") == typed and "▁" in best(output)[0]
    path = toy.write_lines(tmp_path / "out", [output])
    scoring = f"evaluate --preset translation --only bleu --hyp {path} --json"
    assert coherence(scoring).json()["systems"][0]["scores"]["bleu"] == pytest.approx(100)
    assert (
        "the references are tokenised" in coherence(f"{scoring} --tokenize none --ref {subwords}/test.en").err
    )
    joined = generate(f"{decoding(subwords)} --score-reference --post-process sentencepiece")
    assert best(joined, "D") == (subwords / "test.en").read_text().splitlines()


def test_the_first_screen_shows_the_run(sentences, tmp_path):
    flags = f"--user-dir {USER_DIR} --task word_reordering {INSERTION} --max-update 1 --seed 7"
    command = [sys.executable, "-m", "fairseq_cli.train", sentences, *flags.split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    lines = result.stdout.splitlines()
    assert "Warning" not in result.stderr
    settings = json.loads(lines[0].partition("settings: ")[2])
    assert settings.items() >= {"task": "word_reordering", "arch": "insertion_tree", "seed": 7}.items()
    assert len(lines[0]) < 1000 and "dropout" not in settings
    assert next(at for at, line in enumerate(lines) if "begin training" in line) < 20


@pytest.mark.parametrize("command", ["generate", "interactive"])
def test_decoding_does_not_log_the_whole_configuration(subwords, plain_run, tmp_path, command):
    line = f"echo CAT | fairseq-{command} {decoding(subwords)} --user-dir {USER_DIR} --beam 1 2>&1"
    printed = shell(line, tmp_path).stdout
    assert "settings: " in printed and "DEBUG" not in printed


@pytest.mark.parametrize("length", ["--max-update 8", "--max-epoch 2", "--max-epoch 2 --max-update 999"])
def test_beta_and_rho_fall_over_the_middle_half_of_the_run(sentences, tmp_path, length):
    flags = f"{sentences} --task word_reordering {toy.transformer(8)} {toy.LEARNING} --log-interval 1"
    log = train(f"{flags} {length} --disable-validation --no-save --save-dir {tmp_path}")
    for name in ("beta", "rho"):
        assert [float(line[name]) for line in log if name in line] == [1, 1, 1, 0.75, 0.5, 0.25, 0, 0]


def test_a_language_model_learns_its_order_even_in_a_run_with_no_length(sentences, tmp_path):
    flags = f"--task tree_language_modeling {INSERTION} --stop-time-hours 1e-9 --save-dir {tmp_path}"
    train(f"{sentences} {flags}")
    assert torch.load(tmp_path / "checkpoint_last.pt")["cfg"]["criterion"]["oracle"] == "annealed"


def test_annealing_needs_a_length(sentences, tmp_path):
    with pytest.raises(UserError, match="give --max-update or --max-epoch"):
        train(f"{sentences} --task word_reordering {toy.transformer(8)} --save-dir {tmp_path}")


@pytest.mark.parametrize(("oracle", "fixed_first"), [("uniform", True), ("left_right", False)])
def test_the_template_order_follows_the_oracle(sentences, tmp_path, oracle, fixed_first):
    flags = f"--task tree_language_modeling {toy.transformer(8)} --oracle {oracle} --max-update 1"
    train(f"{sentences} {flags} --disable-validation --save-dir {tmp_path}")
    writer = load(tmp_path / "checkpoint_last.pt")
    assert writer.task.build_generator(writer.models, Namespace()).fixed_first == fixed_first


@pytest.mark.parametrize("arch", ["tree_lstm", "insertion_tree"])
def test_a_policy_writes_the_unknown_word_only_if_asked_or_given_it(pairs, sentences, arch):
    def written(data, task, line, **flags):
        task, model = build(data, task, arch)
        model.network.output_bias.data[task.target_dictionary.unk()] = 50
        dataset = task.build_dataset_for_inference(*task.get_interactive_tokens_and_lengths([line], str))
        generator = task.build_generator([model.eval()], Namespace(min_len=2, max_len_b=3, **flags))
        [[found]] = generator.generate([model], dataset.collater([dataset[0]]))
        return task.target_dictionary.string(found["tokens"]).split()

    for beam in (1, 2):
        assert "<unk>" not in written(pairs, "tree_translation", "CAT", beam=beam)
        assert "<unk>" in written(pairs, "tree_translation", "CAT", beam=beam, unkpen=0.0)
        assert sorted(written(sentences, "word_reordering", "cat <unk> a", beam=beam)) == [
            "<unk>",
            "a",
            "cat",
        ]


def test_no_output_is_cut_silently(pairs, caplog):
    task, model = build(pairs, "tree_translation")
    task.load_state_dict({**task.state_dict(), "longest_target": 250})
    generator = task.build_generator([model.eval()], Namespace())
    assert [generator.word_limit(Prompt([4] * words)) for words in (5, 300, 900)] == [250, 610, 1023]

    model.network.end_head.bias.data.fill_(-50)
    generator = task.build_generator([model], Namespace(beam=1, max_len_b=3))
    generator.generate([model], {"net_input": {"src_tokens": torch.tensor([[4, 2]])}})
    assert "1 of 1 outputs reached the length limit" in caplog.text
