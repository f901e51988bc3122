"""The Python interface, and typed text there and in fairseq-interactive."""

import math
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from fairseq_coherence import load
from fairseq_coherence.errors import UserError
from tests import toy
from tests.commands import coherence, generate, interactive, lines_of, train

V1 = Path(__file__).parents[1] / "fixtures" / "v1"
SOUP = "Leeks and kale soup | leeks; oil; kale"
BRIEF = "--max-update 1 --batch-size 4 --disable-validation"


@pytest.fixture(scope="module")
def writer():
    return load(V1 / "recipe_gru.pt")


def test_importing_and_loading_leave_the_root_logger_alone():
    code = (
        "import logging, sys; from fairseq_coherence import load; "
        "load(sys.argv[1]).generate('soup', max_len_b=2); print(logging.root.level, logging.root.handlers)"
    )
    result = subprocess.run(
        [sys.executable, "-c", code, V1 / "recipe_gru.pt"], capture_output=True, text=True
    )
    assert result.stdout == "30 []\n", result.stderr


def test_hypotheses_are_ranked_and_score_gives_their_log_probabilities(writer):
    found = writer.hypotheses(SOUP, nbest=4, max_len_b=12, unnormalized=True)
    texts, scores = [each.text for each in found], [each.score for each in found]
    assert len(set(texts)) == 4 and scores == sorted(scores, reverse=True) and found[0].tree is None
    assert texts[0] == writer.generate(SOUP, beam=4, max_len_b=12, unnormalized=True)
    assert writer.score([SOUP] * 4, texts, batch_size=3) == pytest.approx(scores, abs=1e-4)


def test_a_batch_of_scores_equals_its_rows_as_typed(writer):
    sources, targets = ["Soup", SOUP], ["Peel and chop the carrots. Serve.", "Serve."]
    alone = [writer.score(*pair) for pair in zip(sources, targets, strict=True)]
    assert writer.score(sources, ["peel and chop the carrots . serve .", "serve ."]) == pytest.approx(
        alone, abs=1e-4
    )
    with pytest.raises(UserError, match="2 sources but 1 targets"):
        writer.score(sources, ["Serve."])


def test_an_ensemble_lies_between_its_models(writer):
    paths = [V1 / "recipe_gru.pt", V1 / "recipe_checklist.pt"]
    alone = torch.tensor([load(path).score(SOUP, "") for path in paths])  # one token: the end
    assert abs(alone[0] - alone[1]) > 0.1
    assert load(paths).score(SOUP, "") == pytest.approx(alone.exp().mean().log().item(), abs=1e-4)
    with pytest.raises(UserError, match="trained with --task word_reordering"):
        load([paths[0], V1 / "tree_lstm.pt"])
    with pytest.raises(UserError, match="only generators form an ensemble"):
        load([V1 / "order_teacher.pt"] * 2)


def test_a_tree_model_gives_trees_and_scores_alone_and_as_an_ensemble():
    bag, text = "us . big sees dog the", "the big dog sees us ."
    one, twins = load(V1 / "tree_lstm.pt"), load([V1 / "tree_lstm.pt"] * 2)
    found = one.hypotheses(bag, nbest=3)
    assert found[0].text == twins.generate(bag, beam=3) == text
    assert [sorted(each.tree.order) for each in found] == [list(range(len(each.tokens))) for each in found]
    right, wrong = one.score(bag, [text, bag])
    assert wrong + 5 < right < 0 and twins.score(bag, text) == pytest.approx(right, abs=1e-3)


def test_a_limit_of_200_holds_when_it_is_asked_for():
    writer = load(V1 / "recipe_gru.pt")
    writer.task.state.merge_state_dict({"longest_text": 140})
    lengths = [len(writer.generate(SOUP, unkpen=-99, **limit).split()) for limit in ({}, {"max_len_b": 200})]
    assert lengths == [210, 200]


def test_dropout_is_retained_for_one_call():
    writer = load(V1 / "recipe_gru.pt")
    writer.models[0].decoder.network.dropout.p = 0.5  # it was trained with none
    plain, noisy, again = (
        writer.hypotheses(SOUP, max_len_b=9, retain_dropout=retain, seed=1) for retain in (False, True, False)
    )
    assert plain == again != noisy


def test_ngrams_are_blocked_and_constraints_are_met(writer):
    def repeats(text):
        words = text.split()
        return len(words) - 2 - len(set(zip(words, words[1:], words[2:], strict=False)))

    assert repeats(writer.generate(SOUP, max_len_b=60)) > 20
    assert repeats(writer.generate(SOUP, max_len_b=60, no_repeat_ngram_size=3)) == 0
    assert "ladle" not in writer.generate(SOUP, beam=3, max_len_b=12)
    assert "ladle" in writer.generate(f"{SOUP}\tLadle", beam=3, max_len_b=12, constraints="ordered")


@pytest.mark.parametrize(
    "options",
    [
        {"prefix_size": 2},
        {"nbest": 2},
        {"score_reference": True},
        {"data": "elsewhere"},
        {"beam": "wide"},
        {"batch_size": 0},
        {"lm_weight": 0.5},
        {"eos_token": "."},
    ],
    ids=lambda options: next(iter(options)),
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(writer, options):
    with pytest.raises(UserError, match=next(iter(options)).replace("_", "[_-]")):
        writer.generate(SOUP, **options)


@pytest.mark.parametrize("flag", ["--prefix-size 2", "--score-reference", "--num-shards 2"])
def test_fairseq_interactive_refuses_what_needs_a_corpus(flag):
    with pytest.raises(UserError, match=flag.split()[0]):
        interactive(f"{V1}/recipes --task recipe_generation --path {V1}/recipe_gru.pt {flag}", [SOUP])


def test_a_language_model_of_fairseq_trains_loads_and_joins_decoding(writer, tmp_path):
    shutil.copy(V1 / "recipes/dict.target.txt", tmp_path / "dict.txt")
    for ending in ("bin", "idx"):
        shutil.copy(V1 / f"recipes/train.source-target.target.{ending}", tmp_path / f"train.{ending}")
    sizes = "--decoder-embed-dim 8 --decoder-ffn-embed-dim 8 --decoder-layers 1 --decoder-attention-heads 2"
    task = "--task language_modeling --sample-break-mode eos --arch transformer_lm"
    train(f"{tmp_path} {task} {sizes} {BRIEF} --valid-subset train --lr 1e-3 --save-dir {tmp_path}")
    path = tmp_path / "checkpoint_last.pt"
    model = load(path, data=tmp_path)
    assert model.generate("peel and", max_len_b=5).startswith("peel and ")

    (fused,) = writer.hypotheses(SOUP, max_len_b=5, unnormalized=True, lm_path=path, lm_weight=0.5)
    assert fused.score == pytest.approx(
        writer.score(SOUP, fused.text) + model.score(None, fused.text) / 2, abs=1e-3
    )
    flags = (
        f"--path {V1}/recipe_gru.pt --beam 1 --max-len-b 5 --unnormalized --lm-path {path} --lm-weight 0.5"
    )
    output = interactive(f"{V1}/recipes --task recipe_generation {flags}", [SOUP])
    (line,) = (line for line in output.splitlines() if line.startswith("H-"))
    assert float(line.split()[1]) * math.log(2) == pytest.approx(fused.score, abs=1e-3)


def test_a_checkpoint_alone_cleans_a_typed_line_as_its_corpus_was(tmp_path):
    toy.write_lines(tmp_path / "lines.txt", [f"How are you {number} today?" for number in range(40)])
    coherence(f"prepare dialogues {tmp_path}/lines.txt --destdir {tmp_path}/bin --json").json()
    model = f"--task word_reordering {toy.LSTM} --criterion coaching_kl"
    train(f"{tmp_path}/bin {model} {BRIEF} --save-dir {tmp_path}")
    shutil.rmtree(tmp_path / "bin")
    text = load(tmp_path / "checkpoint_last.pt").generate("How are you today?", use_all_words=True)
    assert sorted(text.split()) == ["?", "are", "how", "today", "you"]


@pytest.fixture(scope="module")
def subwords(tmp_path_factory):
    folder = tmp_path_factory.mktemp("subwords")
    toy.write_lines(folder / "text.de", [f"Der Hund {number} läuft." for number in range(40)])
    toy.write_lines(folder / "text.en", [f"Dog {number} isn't here." for number in range(40)])
    coherence(
        f"prepare parallel {folder}/text.de {folder}/text.en --vocab-size 50 --destdir {folder}/bin --json"
    ).json()
    return folder / "bin"


@pytest.mark.parametrize(
    ("task", "model"),
    [
        ("translation", f"{toy.transformer(8)} --arch transformer"),
        ("tree_translation", f"{toy.transformer(8)} --criterion coaching_kl"),
    ],
    ids=["translation", "tree_translation"],
)
def test_prose_symbols_and_flags_all_reach_the_model_alike(subwords, tmp_path, task, model, caplog):
    train(f"{subwords} --task {task} {model} {BRIEF} --lr 1e-3 --save-dir {tmp_path}")
    path, spm = tmp_path / "checkpoint_last.pt", subwords / "sentencepiece.model"
    flags = f"{subwords} --task {task} -s de -t en --path {path} --beam 1 --max-len-b 6 --min-len 6"
    stored = generate(flags)
    symbols = lines_of(generate(f"{flags} --tokenizer space"), "S")[0][0]
    prose = (subwords / "test.de").read_text().splitlines()[0].replace(" .", ".")
    assert symbols.startswith("▁") and lines_of(stored, "S")[0] == [prose]

    typed = interactive(flags, [prose, symbols])
    told = interactive(f"{flags} --tokenizer moses --bpe sentencepiece --sentencepiece-model {spm}", [prose])
    assert lines_of(typed)[0] == lines_of(typed)[1] == lines_of(told)[0] == lines_of(stored)[0]
    assert lines_of(stored, "D")[0] == lines_of(told, "D")[0]
    assert lines_of(typed, "S") == {0: [symbols], 1: [symbols]}
    assert lines_of(typed, "D") == {0: lines_of(told, "D")[0], 1: lines_of(stored)[0]}
    joined = interactive(f"{flags} --post-process sentencepiece", [prose])
    assert lines_of(joined, "D") == lines_of(told, "D")

    encoders = {"tokenizer": "moses", "bpe": {"_name": "sentencepiece", "sentencepiece_model": str(spm)}}
    for writer in (load(path, data=subwords), load(path, data=subwords, **encoders)):
        assert [writer.generate(prose, max_len_b=6, min_len=6)] == lines_of(told, "D")[0]
    assert "does not know" not in caplog.text
    load(path, data=subwords, tokenizer="space").generate(prose, max_len_b=2)
    assert "does not know" in caplog.text
