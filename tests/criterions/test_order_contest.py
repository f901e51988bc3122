"""--oracle auto"""

from argparse import Namespace

import pytest
import torch

from fairseq_coherence import load
from fairseq_coherence.criterions import order_contest
from fairseq_coherence.decoding.tree_end_tuning import EndTuner, Trial
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.checkpoints import taught_oracle
from fairseq_coherence.tree.structure import EDGE, END, PAD
from tests import toy
from tests.commands import fairseq, train
from tests.tree_runs import QUIETLY

TREE = f"--task tree_translation {toy.transformer(8)} --arch insertion_tree {toy.LEARNING} --log-interval 1"


@pytest.fixture
def contest(monkeypatch):
    """Sets the BLEU of left to right and of the learned order, and counts the contests."""
    bleus = Namespace(left_right=0.0, learned=0.0, contests=0)

    def try_threshold(tuner, batches, threshold):
        is_marked = bool((batches[0]["net_input"]["src_tokens"] == END).any())
        bleus.contests += is_marked
        return Trial(threshold, bleus.learned if is_marked else bleus.left_right, 1.0)

    monkeypatch.setattr(EndTuner, "try_threshold", try_threshold)
    return bleus


def column(log, name):
    return [float(line[name]) for line in log if name in line]


def test_the_mark_stands_before_each_source_s_end():
    source = torch.tensor([[5, 6, EDGE], [EDGE, PAD, PAD]])
    assert order_contest.marked(source).tolist() == [[5, 6, END, EDGE], [END, EDGE, PAD, PAD]]


@pytest.mark.parametrize(("learned", "chosen"), [(10, "left_right"), (31, "left_right"), (33, "annealed")])
def test_the_orders_take_turns_and_then_the_better_one_goes_on(pairs, tmp_path, contest, learned, chosen):
    contest.left_right, contest.learned = 30, learned
    log = train(f"{pairs} {TREE} --max-update 8 --save-interval 99 --save-dir {tmp_path}")
    goes_on = chosen == "annealed"
    assert [span > 1 for span in column(log, "span")[:6]] == [False, True] * 3
    assert column(log, "rho") == [1] * 6 + ([0, 0] if goes_on else [1, 1])
    assert (max(column(log, "span")[6:]) > 1) == goes_on and contest.contests == 1
    assert taught_oracle(torch.load(tmp_path / "checkpoint_last.pt")) == chosen


@pytest.mark.parametrize(("learned", "trials"), [(20, 1), (25, 3), (33, 1)])
def test_the_turns_go_on_while_neither_order_has_a_clear_lead(
    pairs, tmp_path, contest, monkeypatch, learned, trials
):
    monkeypatch.setattr(order_contest, "UPDATES_BETWEEN_TRIALS", 2)
    contest.left_right, contest.learned = 30, learned
    train(
        f"{pairs} {TREE} --max-update 16 --update-freq 2 --disable-validation --no-save --save-dir {tmp_path}"
    )
    assert contest.contests == trials


def test_the_best_checkpoint_and_the_patience_count_from_the_choice(pairs, tmp_path, contest):
    """With no learning, every validation ties with the last, but for the change of oracle."""
    contest.learned = 50
    flags = "--lr 1e-12 --max-update 20 --save-interval-updates 1 --patience 2 --keep-interval-updates 1"
    train(f"{pairs} {TREE} {flags} --save-dir {tmp_path}")
    best = torch.load(tmp_path / "checkpoint_best.pt")
    assert best["task_state"]["chosen_oracle"] == "annealed"
    assert best["optimizer_history"][-1]["num_updates"] < 20


def test_fairseq_validate_uses_the_order_that_won(pairs, tmp_path, contest):
    contest.learned = 50
    train(f"{pairs} {TREE} --max-update 8 --save-dir {tmp_path}")
    flags = (
        f"--task tree_translation --path {tmp_path}/checkpoint_last.pt --batch-size 64 --log-format simple"
    )
    assert "beta 0 | rho 0" in fairseq("validate", f"{pairs} {flags}")


def test_a_run_that_ends_before_the_choice_says_so(pairs, tmp_path):
    assert "ends before --oracle auto" in fairseq(
        "train", f"{pairs} {TREE} --max-update 2 --save-dir {tmp_path}"
    )


def test_a_resumed_run_keeps_its_choice_and_a_new_run_makes_its_own(pairs, tmp_path, contest):
    flags = f"{pairs} {TREE} --anneal-start 1 --anneal-end 2 --rollin-start 1 --rollin-end 2 --oracle auto"
    contest.learned = 50
    train(f"{flags} --max-update 3 --save-dir {tmp_path}/first")
    contest.left_right = 99
    assert column(train(f"{flags} --max-update 4 --save-dir {tmp_path}/first"), "rho") == [0]
    start = f"--finetune-from-model {tmp_path}/first/checkpoint_last.pt"
    assert column(train(f"{flags} {start} --max-update 3 --save-dir {tmp_path}/second"), "rho") == [1, 1, 1]
    assert contest.contests == 2


@pytest.mark.learning
def test_one_network_learns_both_orders_apart(pairs, tmp_path):
    never = "--oracle auto --anneal-start 999 --anneal-end 999 --rollin-start 999 --rollin-end 999"
    flags = f"{TREE} {toy.transformer()} --arch insertion_tree --dropout 0 {never}"
    flags += " --oracle-prior balanced --depth-cost 5"  # or coaching might settle on left to right too
    train(f"{pairs} {flags} {QUIETLY} --save-dir {tmp_path}")
    writer = load(tmp_path / "checkpoint_last.pt")
    writer.task.load_dataset("test")
    dataset = writer.task.dataset("test")
    source = dataset.collater([dataset[index] for index in range(10)])["net_input"]["src_tokens"]
    generator = writer.task.build_generator(writer.models, Namespace(beam=1))

    def openings(source):
        """How many of the outputs have their first word for a root."""
        found = generator.generate(writer.models, {"net_input": {"src_tokens": source}})
        return sum(best["tree"].levels[0] == [0] for best, *_ in found)

    assert openings(source) >= 8 and openings(order_contest.marked(source)) <= 2


def test_it_is_refused_where_it_could_not_choose(pairs, sentences, tmp_path):
    flags = f"{TREE} --oracle auto --max-update 4 --save-dir {tmp_path}"
    with pytest.raises(UserError, match="it needs --task tree_translation"):
        train(f"{sentences} {flags} --task word_reordering")
    with pytest.raises(UserError, match="give --anneal-start with --anneal-end"):
        train(f"{pairs} {flags} --anneal-end 2")
