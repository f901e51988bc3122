import json
import shutil

import pytest
import torch

from fairseq_coherence import load
from fairseq_coherence.errors import UserError
from fairseq_coherence.recipes.recipe import Recipe
from fairseq_coherence.recipes.synthetic import synthetic_recipes
from fairseq_coherence.restoring import restore
from tests.commands import coherence, generate, interactive, lines_of, train
from tests.recipe_run import AT_THE_END, GENERATOR, SIZES, TEACHER, write_recipes


def decoding(run, flags="", path=None):
    return f"{run.bin} --task recipe_generation --path {path or run.writer} --max-len-b 70 {flags}"


@pytest.mark.parametrize("beam", [1, 3])
def test_generate_interactive_and_load_agree(recipe_run, tmp_path, beam):
    generated = lines_of(generate(decoding(recipe_run, f"--beam {beam}")))
    assert list(generated) == list(range(11))  # fairseq's main would drop the last three
    records = map(json.loads, (recipe_run.bin / "test.jsonl").read_text().splitlines())
    typed = [f"{record['title']} | {'; '.join(record['ingredients'])}" for record in records]
    assert lines_of(interactive(decoding(recipe_run, f"--beam {beam} --tokenizer moses"), typed)) == generated
    writer = load(shutil.copy(recipe_run.writer, tmp_path))
    assert [[text] for text in writer.generate(typed, batch_size=4, beam=beam, max_len_b=70)] == list(
        generated.values()
    )


def test_sampling_follows_the_seed_and_an_ensemble_of_twins_equals_one(recipe_run):
    first, again, other = (
        lines_of(generate(decoding(recipe_run, f"--sampling --beam 2 --nbest 2 --seed {seed}")))
        for seed in (3, 3, 4)
    )
    assert first == again != other
    twins = f"{recipe_run.writer}:{recipe_run.writer}"
    assert lines_of(generate(decoding(recipe_run, "--beam 2", twins))) == lines_of(
        generate(decoding(recipe_run, "--beam 2"))
    )
    writer = load(recipe_run.writer)
    assert writer.generate("soup", sampling=True, seed=1) == writer.generate("soup", sampling=True, seed=1)
    with pytest.raises(UserError, match="no option 'beams'"):
        writer.generate("soup", beams=2)


def test_every_typed_line_gets_a_recipe(recipe_run):
    lines = ["", "Soup", "|", "| ; ;", "Ünknown | <pad>; </s> | x", "Leek soup | 1 c. leeks"]
    output = interactive(decoding(recipe_run, "--beam 1 --buffer-size 4 --batch-size 4"), lines)
    assert list(lines_of(output)) == list(range(6))
    assert lines_of(output, "S")[1] == ["soup |"]


@pytest.mark.parametrize("arch", ["recipe_gru", "recipe_checklist"])
@pytest.mark.learning
def test_a_small_corpus_is_learned_by_heart(tmp_path, arch):
    recipes = [
        Recipe("Toast", ("bread", "butter"), "Toast the bread. Spread the butter."),
        Recipe("Toast", ("bread", "jam"), "Toast the bread. Add the jam and serve"),
        Recipe("Water", (), "Pour."),
    ]
    write_recipes(tmp_path / "train", recipes)
    write_recipes(tmp_path / "valid", [Recipe("Toast", ("bread",), "Toast the bread.")])
    write_recipes(tmp_path / "test", [Recipe("Jam", ("jam",), "Serve.")])
    held_out = f"--valid {tmp_path}/valid --test {tmp_path}/test"
    coherence(f"prepare recipes {tmp_path}/train {held_out} --destdir {tmp_path}/bin")
    flags = (
        f"--task recipe_generation --arch {arch} {SIZES} --dropout 0 --batch-size 3 --lr 2e-2 {AT_THE_END}"
    )
    train(f"{tmp_path}/bin {flags} --max-update 50 --save-dir {tmp_path}")
    shutil.rmtree(tmp_path / "bin")
    assert load(tmp_path / "checkpoint_last.pt").generate(
        ["Toast | bread; butter", "TOAST|bread;jam", "Water"], beam=2
    ) == [
        "toast the bread . spread the butter .",
        "toast the bread . add the jam and serve",
        "pour .",
    ]


def test_with_no_length_flag_a_long_recipe_is_not_cut(tmp_path):
    long = Recipe("Stew", ("beef",), "Stir the pot. " * 70)
    write_recipes(tmp_path / "recipes", [long, *synthetic_recipes(9)])
    coherence(f"prepare recipes {tmp_path}/recipes --destdir {tmp_path}/bin")
    train(f"{tmp_path}/bin {GENERATOR} --max-update 1 --save-dir {tmp_path}")
    flags = f"{tmp_path}/bin --task recipe_generation --path {tmp_path}/checkpoint_last.pt --beam 1"
    assert len(lines_of(generate(f"{flags} --min-len 290"))[0][0].split()) >= 290
    assert len(lines_of(generate(f"{flags} --min-len 200 --max-len-b 200"))[0][0].split()) == 200


def test_batches_group_by_length_and_lose_nothing(recipe_run):
    task, _ = restore(recipe_run.writer)
    task.load_dataset("train")
    dataset = task.dataset("train")
    batches = task.get_batch_iterator(
        dataset, max_sentences=16, required_batch_size_multiple=8
    ).frozen_batches
    order = [index for batch in batches for index in batch]
    assert len(dataset) % 8 and sorted(order) == list(range(len(dataset)))
    assert dataset.tgt_sizes[order].tolist() == sorted(dataset.tgt_sizes)


@pytest.mark.parametrize(("flags", "grouped"), [("", False), ("--batching length", True)])
def test_self_critical_batches_mix_lengths_by_default(recipe_run, tmp_path, flags, grouped):
    recipe_run.finetune(tmp_path, f"--reward bleu1 --dump-samples {tmp_path}/dump {flags}", updates=1)
    lengths = [
        len(json.loads(line)["reference"].split()) for line in (tmp_path / "dump").read_text().splitlines()
    ]
    assert (max(lengths) - min(lengths) < 5) == grouped


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            f"{TEACHER} --criterion cross_entropy",
            "--criterion cross_entropy does not fit --task sentence_order",
        ),
        (f"{GENERATOR} --criterion sentence_order", "needs --task sentence_order"),
        (f"{TEACHER} --criterion scst_teacher", "--criterion scst_teacher"),
        (f"{TEACHER} --criterion scheduled_sampling", "needs --task recipe_generation"),
        ("--task recipe_generation --arch order_teacher", "needs --task sentence_order"),
        ("--task sentence_order --arch recipe_gru", "use order_teacher"),
        ("--task translation --arch recipe_gru", "needs --task recipe_generation"),
        (f"{GENERATOR} --decoder-hidden-size 0", "--decoder-hidden-size must be at least 1"),
        (f"{GENERATOR} --finetune-from-model absent.pt", "absent.pt does not exist"),
        (f"{GENERATOR} --valid-subset dev --ignore-unused-valid-subsets", "dev.*no such split"),
    ],
)
def test_training_flags_that_do_not_fit(recipe_run, tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        train(f"{recipe_run.bin} --batch-size 4 {flags} --max-update 1 --save-dir {tmp_path}")


def test_checkpoints_that_do_not_fit(recipe_run, tmp_path):
    write_recipes(tmp_path / "other.jsonl", synthetic_recipes(30, seed=5))
    coherence(f"prepare recipes {tmp_path}/other.jsonl --destdir {tmp_path}/other")
    with pytest.raises(UserError, match="other dictionaries"):
        generate(f"{tmp_path}/other --task recipe_generation --path {recipe_run.writer}")
    with pytest.raises(UserError, match="other dictionaries"):
        train(f"{tmp_path}/other {GENERATOR} --finetune-from-model {recipe_run.writer} --save-dir {tmp_path}")
    with pytest.raises(UserError, match="--task sentence_order, not --task recipe_generation"):
        generate(decoding(recipe_run, path=recipe_run.teacher))
    with pytest.raises(UserError, match="--task recipe_generation: pass the same"):
        generate(f"{recipe_run.bin} --path {recipe_run.writer}")
    with pytest.raises(UserError, match="no such corpus folder"):
        generate(f"{tmp_path}/absent --task recipe_generation --path {recipe_run.writer}")

    state = torch.load(recipe_run.writer, weights_only=True)
    state["task_state"]["format_version"] += 1
    torch.save(state, tmp_path / "newer.pt")
    with pytest.raises(UserError, match="upgrade"):
        load(tmp_path / "newer.pt")
