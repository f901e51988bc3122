"""--arch insertion_tree through fairseq's commands, and what every tree architecture offers beside search."""

import re
import shutil
from argparse import Namespace

import pytest
import torch

from benchmarks.pretended_device import PretendedDevice
from fairseq_coherence import load
from fairseq_coherence.criterions.coaching_kl import CoachingKL, CoachingKLConfig
from fairseq_coherence.decoding import tree_drafts
from fairseq_coherence.errors import UserError
from fairseq_coherence.tree.imitation import Imitation
from fairseq_coherence.tree.oracles import find_oracle
from fairseq_coherence.tree.structure import Tree
from tests import toy
from tests.commands import coherence, fairseq, generate, interactive, train
from tests.toy import SPLITS, best
from tests.tree_runs import QUIETLY, build, trained

SIZES = f"{toy.transformer()} --arch insertion_tree"


@pytest.fixture(scope="module")
def inserter(tmp_path_factory, pairs):
    flags = f"{SIZES} --oracle balanced --template-rate 0.3 {QUIETLY} --max-update 120"
    return trained(tmp_path_factory, pairs, "tree_translation", flags)


def scores(output):
    return {
        int(number): float(score) for number, score in re.findall(r"^H-(\d+)\t(\S+)", output, re.MULTILINE)
    }


def batch_of(task, split, size=4):
    task.load_dataset(split)
    return task.dataset(split).collater([task.dataset(split)[index] for index in range(size)])


@pytest.mark.learning
def test_it_learns_to_translate_in_a_pass_for_each_level(inserter):
    output = generate(f"{inserter.flags} --beam 1 --print-alignment --print-step")
    assert sum(map(str.__eq__, best(output), SPLITS["test"])) >= 5
    depths = [Tree.from_alignment(text).depth for text in best(output, "A")]
    assert best(output, "I") == [str(depth + 1) for depth in depths] and min(depths) == 3


@pytest.mark.learning
def test_a_template_s_words_are_the_first_level_unless_the_free_translation_has_them(inserter):
    source = toy.foreign("the big dog sees us now .")
    lines = [f"{source}\t___ zebra ___ now ___", f"{source}\t___ R&B ___", f"{source}\tjust this", ""]
    output = interactive(
        f"{inserter.flags} --tokenizer moses --beam 3 --print-alignment --buffer-size 4 --batch-size 4", lines
    )
    around, spelled, fixed, empty = best(output, "D")
    assert re.fullmatch(r"(\w+ )*zebra (\w+ )*now\b.*", around)
    assert (fixed, empty) == ("just this", "") and "R&B" in spelled
    assert best(output, "S")[0] == f"{source} ||| ___ zebra ___ now ___"
    trees = [
        Tree.from_alignment(pairs, len(text.split()))
        for pairs, text in zip(best(output, "A"), best(output), strict=False)
    ]
    assert [len(tree.fixed) for tree in trees] == [2, 1, 2, 0]
    assert [best(output)[0].split()[at] for at in trees[0].levels[0]] == ["zebra", "now"]

    writer = load(inserter.checkpoint)
    for beam in (1, 3):
        [free] = writer.hypotheses(source, beam=beam)
        [kept] = writer.hypotheses(f"{source}\t___ {free.tokens[2]} ___", beam=beam)
        assert (kept.text, kept.tree.pairs) == (free.text, free.tree.pairs)


@pytest.mark.learning
def test_training_tunes_a_threshold_of_its_own_for_gaps(inserter, tmp_path, monkeypatch):
    """The end head is rescaled to decide at 0.7, and no draft fits, so that every gap is filled."""
    state = torch.load(inserter.checkpoint)
    state["model"]["network.end_head.weight"].mul_(0.02)
    state["model"]["network.end_head.bias"].mul_(0.02).add_(torch.tensor(0.7).logit())
    torch.save(state, tmp_path / "start.pt")
    monkeypatch.setattr(tree_drafts, "fixed_places", lambda *_: None)
    flags = f"{inserter.data} --task tree_translation {SIZES} --oracle balanced --lr 1e-9 --max-update 1"
    flags += f" --finetune-from-model {tmp_path}/start.pt --save-dir {tmp_path}"
    train(f"{flags} --valid-subset train --ignore-unused-valid-subsets")
    writer = load(tmp_path / "checkpoint_best.pt")
    writer.models[0].end_thresholds.fill_(0.4)
    generator = writer.task.build_generator(writer.models, Namespace(beam=1))
    assert (generator.end_threshold, generator.gap_threshold) == (0.4, 0.7)
    writer.task.cfg.end_threshold = 0.6
    assert writer.task.build_generator(writer.models, Namespace(beam=1)).gap_threshold == 0.6


@pytest.mark.parametrize("run", ["inserter", "translation"])
def test_a_reference_scores_as_its_own_decoding_does_and_an_ensemble_of_twins_as_one(request, run):
    run = request.getfixturevalue(run)
    decoded = generate(f"{run.flags} --beam 1")
    scored = generate(f"{run.flags}:{run.checkpoint} --score-reference")
    assert best(scored) == SPLITS["test"]
    right = [number for number, text in enumerate(best(decoded)) if text == SPLITS["test"][number]]
    gains = [scores(scored)[number] - scores(decoded)[number] for number in right]
    assert min(gains) > -1e-3 and sum(abs(gain) < 1e-3 for gain in gains) >= 3
    source, twins = toy.foreign(SPLITS["test"][0]), load([run.checkpoint] * 2)
    real, swapped = twins.score([source] * 2, [SPLITS["test"][0], SPLITS["test"][1]])
    assert real > swapped + 1
    alone, together = (writer.hypotheses(source, nbest=3) for writer in (load(run.checkpoint), twins))
    assert [(each.text, each.tree) for each in alone] == [(each.text, each.tree) for each in together]
    assert len({each.text for each in alone}) == 3 and alone[0].tree.size == len(alone[0].text.split())


def test_an_ensemble_cannot_mix_the_two_kinds_of_network(inserter, translation):
    writer = load(inserter.checkpoint)
    with pytest.raises(UserError, match="cannot mix insertion_tree"):
        writer.task.build_generator([writer.models[0], load(translation.checkpoint).models[0]], Namespace())


def test_a_rescorer_ranks_the_beam_by_its_own_log_probabilities(inserter, tmp_path):
    flags = f"{toy.transformer(8)} --arch transformer --batch-size 8 --max-update 1 --disable-validation"
    train(f"{inserter.data} {flags} --save-dir {tmp_path}")
    rescorer, source = tmp_path / "checkpoint_last.pt", toy.foreign(SPLITS["test"][0])
    writer = load(inserter.checkpoint, inserter.data)
    found = writer.hypotheses(source, nbest=4, unnormalized=True, rescorer=str(rescorer), rescore_weight=1.0)
    texts = [each.text for each in found]
    expected = load(rescorer, inserter.data).score([source] * 4, texts)
    assert [each.score for each in found] == pytest.approx(sorted(expected, reverse=True), abs=1e-3)
    assert set(texts) == {each.text for each in writer.hypotheses(source, nbest=4, unnormalized=True)}
    for options, complaint in [
        ({"rescorer": str(rescorer)}, "--beam 2"),
        ({"rescorer": str(inserter.checkpoint), "beam": 2}, "--task translation"),
        ({"rescore_weight": 0.9}, "needs --rescorer"),
    ]:
        with pytest.raises(UserError, match=complaint):
            writer.generate(source, **options)


@pytest.mark.parametrize(
    "flags", [{"beam": 1}, {"beam": 1, "sampling": True, "sampling_topk": 5}, {"beam": 3}]
)
def test_decoding_stays_on_the_device(inserter, flags):
    writer = load(inserter.checkpoint)
    lines = [f"{toy.foreign(text)}\t___ sees ___" for text in SPLITS["test"][:3]] + ["THE"]
    dataset = writer.task.build_dataset_for_inference(
        *writer.task.get_interactive_tokens_and_lengths(lines, str)
    )
    batch = dataset.collater([dataset[index] for index in range(4)])
    generator = writer.task.build_generator([writer.models[0]], Namespace(max_len_b=9, **flags))
    passes = []
    writer.models[0].network.slot_projection.register_forward_hook(lambda *_: passes.append(1))
    with PretendedDevice() as device:
        device.place([writer.models[0], batch])
        generator.generate([writer.models[0]], batch)
    # Beside the passes, the input is read once, and so are the drafts and the filled templates.
    assert 3 <= len(passes) < device.waits <= len(passes) * (1 if flags["beam"] == 1 else 2) + 3


@pytest.mark.learning
def test_a_language_model_follows_a_reward(sentences, tmp_path):
    code = [
        "from fairseq_coherence import register_reward",
        "@register_reward('few_words')",
        "def f(s, texts, r):",
    ]
    module = toy.write_lines(
        tmp_path / "mine.py", [*code, "    return [-abs(len(t.split()) - 2) for t in texts]"]
    )
    model = f"{sentences} --task tree_language_modeling {toy.transformer(16)} --arch insertion_tree"
    train(f"{model} --lr 1e-9 --max-update 1 --disable-validation --save-dir {tmp_path}/start")
    log = train(
        f"{model} --finetune-from-model {tmp_path}/start/checkpoint_last.pt "
        f"--criterion scst_teacher --reward-module {module} --reward few_words --rl-weight 0.999 "
        "--baseline leave_one_out --samples 2 --max-rollout-tokens 8 --sample-temperature 1 --lr 0.01 "
        f"--batch-size 32 --max-epoch 10 --validate-interval 10 --no-save --save-dir {tmp_path}"
    )
    rewards = [float(line["train_sample_reward"]) for line in log if "train_sample_reward" in line]
    assert rewards[-1] > rewards[0] + 0.5


def test_phrases_counts_targets_alone_and_training_reads_every_shard(tmp_path):
    lines = {"a.de": ["x x x x x x x x x y"], "a.en": ["p q q"]}
    for name, text in lines.items():
        toy.write_lines(tmp_path / name, text)
    fairseq(
        "preprocess", f"-s de -t en --joined-dictionary --trainpref {tmp_path}/a --destdir {tmp_path}/bin"
    )
    for path in (tmp_path / "bin").glob("train.*"):
        shutil.copy(path, path.with_name(path.name.replace("train", "train1")))
    task, _ = build(tmp_path / "bin", "tree_translation")
    assert task.target_dictionary.string(list(task.find_oracle("phrases").commonest)) == "q p"
    for combine, size in ((False, 1), (True, 2)):
        task.load_dataset("train", combine=combine)
        assert len(task.dataset("train")) == size


@pytest.mark.parametrize("arch", ["insertion_tree", "tree_transformer"])
def test_annealing_starts_as_its_prior_and_sentence_avg_sums_the_actions(sentences, arch):
    task, model = build(sentences, arch=arch, dropout=0.0, encoder_layers=1, encoder_embed_dim=4)

    def loss(**flags):
        criterion = CoachingKL(CoachingKLConfig(**flags), task)
        batch = batch_of(task, "train", 1)
        return criterion(model.train(), batch)[0].item(), batch["ntokens"]

    fixed, tokens = loss(oracle="phrases")
    assert fixed != pytest.approx(loss(oracle="balanced")[0])
    assert loss(oracle="annealed", oracle_prior="phrases")[0] == pytest.approx(fixed)
    assert loss(oracle="phrases", sentence_avg=True)[0] == pytest.approx(fixed * (2 * tokens - 1))


@pytest.mark.parametrize("arch", ["insertion_tree", "tree_transformer"])
def test_a_high_depth_cost_turns_coaching_into_balanced_trees(sentences, arch):
    torch.manual_seed(1)
    task, model = build(sentences, arch=arch, dropout=0.0, encoder_layers=1, encoder_embed_dim=4)
    words = torch.tensor([[*range(4, 11), task.target_dictionary.eos()]])

    def loss_and_depth(**flags):
        criterion = CoachingKL(CoachingKLConfig(oracle="coaching", rollin_end=0, **flags), task)
        log = criterion(
            model.train(),
            {"net_input": {"src_tokens": words}, "target": words, "nsentences": 1, "ntokens": 8},
        )[2]
        return log["loss"].item(), log["depth"].item()

    trajectories = model.loader_roll_in(find_oracle("balanced"), (), False)(words, torch.Generator())
    balanced = model(words, words, Imitation(find_oracle("balanced")), trajectories)[0].item() / 15
    assert loss_and_depth(depth_cost=100.0) == pytest.approx((balanced, 3), abs=1e-4)
    # This policy likes its words from left to right, by 1.5 nats a place. Only a cost can outweigh that.
    model.network.embedding.weight.data.zero_()
    model.network.output_bias.data[4:11] = -1.5 * torch.arange(7)
    assert [loss_and_depth(depth_cost=cost)[1] for cost in (0.0, 1.0, 2.0)] == [7, 7, 3]


def test_only_training_trees_start_from_templates(sentences):
    task, _ = build(sentences, "tree_language_modeling", "insertion_tree", template_rate=1.0)
    CoachingKL(CoachingKLConfig(oracle="phrases"), task)
    given = {split: (batch_of(task, split)["trajectories"][0] == 0).sum(1) for split in ("train", "valid")}
    assert (given["train"] > 1).all() and (given["valid"] == 1).all()


@pytest.mark.parametrize(
    ("model", "criterion", "complaint"),
    [
        ({"template_rate": 0.5}, {}, "--template-rate does not fit"),
        ({"template_rate": 2.0}, {}, "--template-rate must be from 0 to 1"),
        ({"end_head": "off"}, {}, "--end-head is always on"),
        ({"gap_order": "in_turn"}, {}, "--gap-order in_turn needs --template-rate"),
        ({"gap_order": "left"}, {}, "--gap-order takes together or in_turn"),
        ({}, {"oracle": "phrases", "depth_cost": 1.0}, "--depth-cost is for"),
        ({}, {"depth_cost": -1.0}, "--depth-cost must be from 0"),
        ({}, {"oracle_prior": "coaching"}, "--oracle-prior needs a fixed oracle"),
        ({}, {"oracle_prior": "phrase"}, "--oracle-prior phrase is unknown"),
        ({}, {"oracle": "uniform", "oracle_prior": "phrases"}, "--oracle-prior is for"),
    ],
)
def test_mistakes(sentences, model, criterion, complaint):
    with pytest.raises(UserError, match=complaint):
        CoachingKL(CoachingKLConfig(**criterion), build(sentences, arch="insertion_tree", **model)[0])


@pytest.fixture(scope="module")
def with_unknown_words(tmp_path_factory):
    """Each held-out sentence has two words that training lacks."""
    folder = tmp_path_factory.mktemp("unknown")
    new = zip(
        ["okra", "kale", "yams", "oats"], ["mint", "corn", "peas", "limes"], SPLITS["valid"], strict=False
    )
    held_out = toy.write_lines(folder / "valid.txt", [f"{a} {text[:-2]} {b} ." for a, b, text in new])
    training = toy.write_lines(folder / "train.txt", SPLITS["train"])
    coherence(
        f"prepare dialogues {training} --valid {held_out} --test {held_out} --destdir {folder}/bin --json"
    ).json()
    return folder / "bin"


@pytest.mark.parametrize("arch", ["insertion_tree", "tree_transformer"])
def test_unknown_words_of_a_bag_make_no_ties_and_count_in_validation_bleu(with_unknown_words, arch):
    flags = {"use_all_words": True, "eval_bleu": True, "eval_bleu_print_samples": True}
    torch.manual_seed(0)
    task, model = build(
        with_unknown_words, arch=arch, task_flags=flags, encoder_layers=1, encoder_embed_dim=4
    )
    symbols, batch = list(task.target_dictionary.symbols), batch_of(task, "valid")
    generator = task.build_generator([model.eval()], Namespace(beam=4, nbest=4))
    hypotheses, references = task.decode_texts(generator, model, batch, None)
    assert references == (with_unknown_words / "valid.txt").read_text().splitlines()
    assert [sorted(text.split()) for text in hypotheses] == [sorted(text.split()) for text in references]

    dataset = task.dataset("valid").for_decoding
    together = generator.generate([model], batch["for_decoding"])
    for index, found in enumerate(together):
        [alone] = generator.generate([model], dataset.collater([dataset[index]]))
        assert [each["tokens"].tolist() for each in alone] == [each["tokens"].tolist() for each in found]
        assert len({tuple(each["tokens"].clamp(max=len(symbols)).tolist()) for each in found}) == 4
    assert task.target_dictionary.symbols == task.dictionaries["target"].symbols == symbols


@pytest.mark.parametrize("arch", ["insertion_tree", "tree_transformer"])
def test_a_gap_never_holds_the_unknown_word(sentences, arch):
    task, model = build(sentences, "tree_language_modeling", arch)
    model.network.output_bias.data[task.target_dictionary.unk()] = 50
    dataset = task.build_dataset_for_inference(
        *task.get_interactive_tokens_and_lengths(["___", "___ zebra ___"], str)
    )
    batch = dataset.collater([dataset[0], dataset[1]])
    for flags in ({"beam": 1}, {"beam": 2}, {"beam": 1, "sampling": True}):
        generator = task.build_generator([model.eval()], Namespace(min_len=3, max_len_b=4, **flags))
        free, filled = (
            task.target_dictionary.string(found[0]["tokens"]) for found in generator.generate([model], batch)
        )
        assert "<unk>" not in free + filled and "zebra" in filled and len(filled.split()) >= 3
