import math
import shutil
from argparse import Namespace

import pytest
import torch
from fairseq import tasks
from omegaconf import OmegaConf

from fairseq_coherence import load, register_reward
from fairseq_coherence.criterions.scheduled_sampling import (
    ScheduledSamplingConfig,
    ScheduledSamplingCriterion,
)
from fairseq_coherence.criterions.scst_teacher import SelfCriticalConfig, SelfCriticalCriterion
from fairseq_coherence.errors import UserError
from fairseq_coherence.restoring import restore
from fairseq_coherence.rewards import registry
from tests.commands import fairseq, generate, lines_of, train
from tests.recipe_run import AT_THE_END, SIZES, last
from tests.stories import STORIES, prepare_stories, read_dump, write_reward

TASK = f"--task document_generation --batch-size 3 {AT_THE_END}"
CHECKLIST = f"--arch recipe_checklist {SIZES} --dropout 0.1"
LAYERS = "--decoder-layers 1 --decoder-embed-dim 32 --decoder-ffn-embed-dim 32 --decoder-attention-heads 2"
TRANSFORMER = f"--arch transformer {LAYERS} {LAYERS.replace('decoder', 'encoder')} --dropout 0"
WORDS = [
    "it ran to mr. lee . tom wouldn't follow !",
    "they burned . ann was sad . she went home .",
    "the café closed .",
]


@pytest.fixture(autouse=True)
def own_rewards():
    before = dict(registry.REGISTERED)
    yield
    registry.REGISTERED.clear()
    registry.REGISTERED.update(before)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stories")
    flags = f"{TASK} {CHECKLIST} --criterion scheduled_sampling --lr 2e-2 --max-update 200"
    # The rate falls to 0, or the last update could undo what was learned.
    schedule = "--lr-scheduler polynomial_decay --total-num-update 200 --clip-norm 1"
    train(f"{prepare_stories(folder)} {flags} {schedule} --save-dir {folder}")
    return folder


def batch_of(task, split="train"):
    task.load_dataset(split)
    return task.dataset(split).collater(list(task.dataset(split)))


@pytest.mark.learning
def test_stories_are_learned_by_heart_from_their_first_sentences(run):
    writer = load(run / "checkpoint_last.pt")
    # Each story has over 80% of the probability, so no rounding can put another text first.
    assert min(writer.score(list(STORIES), WORDS)) > math.log(0.8)
    assert writer.generate(list(STORIES), beam=2) == WORDS
    assert writer.generate(list(STORIES), guide_candidates=3, seed=1) == WORDS
    batch, task = batch_of(writer.task), writer.task
    assert task.plain_text(batch["net_input"]["src_tokens"][-1].tolist(), "source") == "rain fell ."
    assert {task.target_dictionary[number] for number in task.sentence_end_ids()} == set(".!?")


def test_with_no_source_a_typed_line_starts_the_text(tmp_path):
    flags = f"{prepare_stories(tmp_path, source=False)} {TASK} {TRANSFORMER}"
    train(f"{flags} --lr 1e-2 --max-update 40 --save-dir {tmp_path}")
    writer = load(tmp_path / "checkpoint_last.pt")
    *continued, free = writer.generate(["It ran", "They", "The café", ""])
    assert continued == WORDS and free in WORDS
    with pytest.raises(UserError, match="typed start"):
        writer.generate("They", guide_candidates=2)

    register_reward("source_length")(lambda sources, texts, _: [len(source) + 1 for source in sources])
    task, model = restore(tmp_path / "checkpoint_last.pt")
    with pytest.raises(UserError, match="with no source, bleu4 can only compare"):
        SelfCriticalCriterion(SelfCriticalConfig(reward="bleu4"), task)
    criterion = SelfCriticalCriterion(SelfCriticalConfig(reward="source_length"), task)
    (loss, size, log), (_, _, again) = (criterion(model, batch_of(task)) for _ in range(2))
    assert -loss == size == log["sample_reward"] == 3  # validation judges samples, and always the same ones
    assert log["sample_length"] == again["sample_length"]


def test_with_no_source_the_texts_are_samples_unless_a_search_is_asked_for(tmp_path):
    corpus = prepare_stories(tmp_path, source=False)
    train(f"{corpus} {TASK} {TRANSFORMER} --lr 1e-4 --max-update 1 --save-dir {tmp_path}")
    decoding = f"{corpus} --task document_generation --path {tmp_path}/checkpoint_last.pt --gen-subset train"

    def distinct(flags):
        texts = lines_of(generate(f"{decoding} --min-len 6 --max-len-b 6 {flags}"))
        return len({hypotheses[0] for hypotheses in texts.values()})

    assert [distinct(flags) for flags in ("", "--guide-candidates 2", "--beam 2")] == [3, 3, 1]


@pytest.mark.learning
def test_a_language_model_learns_a_reward_that_sees_plain_text(tmp_path):
    (tmp_path / "text").write_text("we wouldn &apos; t go .\nwe stay .\n" * 8)
    sets = f"--trainpref {tmp_path}/text --validpref {tmp_path}/text"
    fairseq("preprocess", f"--only-source {sets} --destdir {tmp_path}/bin")
    flags = f"{tmp_path}/bin --task language_modeling --arch transformer_lm {LAYERS} --dropout 0 {AT_THE_END}"
    flags += " --batch-size 16 --sample-break-mode eos"
    train(f"{flags} --lr 1e-2 --max-update 20 --save-dir {tmp_path}/mle")
    reward = write_reward(tmp_path / "r.py", "refusal", """float(text == "we wouldn't go .")""")
    flags += f" --criterion scst_teacher {reward} --finetune-from-model {tmp_path}/mle/checkpoint_last.pt"
    flags += f" --baseline leave_one_out --sample-temperature 1 --rl-weight 1 --save-dir {tmp_path}/scst"
    logs = train(f"{flags} --lr 3e-3 --max-update 15 --dump-samples {tmp_path}/dump")
    first = [text["reward"] for record in read_dump(tmp_path / "dump")[:16] for text in record["samples"]]
    assert sum(first) / len(first) < 0.75 and last(logs, "valid")["valid_sample_reward"] > 0.85
    blocks = tasks.setup_task(OmegaConf.create({"_name": "language_modeling", "data": f"{tmp_path}/bin"}))
    with pytest.raises(UserError, match="needs --sample-break-mode eos"):
        SelfCriticalCriterion(SelfCriticalConfig(reward="refusal"), blocks)


def test_shards_of_a_renamed_training_split_are_all_read(run, tmp_path):
    corpus = shutil.copytree(run / "bin", tmp_path / "bin")
    for old, new in (("train", "part"), ("test", "part1")):
        for path in corpus.glob(f"{old}.*"):
            path.rename(path.with_name(new + path.name.removeprefix(old)))
    flags = f"{corpus} {TASK} {CHECKLIST} --train-subset part --lr 1e-4"
    train(f"{flags} --max-update 1 --save-dir {tmp_path}/mle")
    train(
        f"{flags} --criterion scst_teacher --reward cider "
        f"--finetune-from-model {tmp_path}/mle/checkpoint_last.pt "
        f"--max-epoch 1 --dump-samples {tmp_path}/dump --save-dir {tmp_path}"
    )
    references = {record["reference"] for record in read_dump(tmp_path / "dump")}
    assert references == {*WORDS, "it ran home .", "the <<unk>> closed ."}


def test_a_renamed_training_split_is_the_one_that_is_shuffled(run):
    task = {"_name": "document_generation", "data": str(run / "bin")}
    task = tasks.setup_task(OmegaConf.create({"task": task, "dataset": {"train_subset": "test"}}).task)
    for split in ("train", "test"):
        task.load_dataset(split)
    assert [task.dataset(split).shuffle for split in ("train", "test")] == [False, True]


def test_sentence_avg_divides_by_texts(run):
    task, model = restore(run / "checkpoint_last.pt")
    batch = batch_of(task)
    sizes = [
        ScheduledSamplingCriterion(ScheduledSamplingConfig(sentence_avg=flag), task)(model, batch)[1]
        for flag in (False, True)
    ]
    assert sizes == [batch["ntokens"], 3]

    def loss(rl_weight, sentence_avg):
        cfg = SelfCriticalConfig(
            reward="bleu1", teacher=None, sample_temperature=9, rl_weight=rl_weight, sentence_avg=sentence_avg
        )
        torch.manual_seed(0)
        total, _, log = SelfCriticalCriterion(cfg, task)(model.train(), batch)
        return float(total), int(log["actions"])

    assert loss(0, True)[0] / loss(0, False)[0] == pytest.approx(batch["ntokens"] / 3)
    assert loss(1, True)[0] / loss(1, False)[0] == pytest.approx(loss(1, True)[1] / 3)


@pytest.mark.parametrize("modules", [None, ["RecipeEncoder"], ["RecipeDecoder"]])
def test_retained_dropout_changes_the_scores(run, modules):
    task, model = restore(run / "checkpoint_last.pt")
    inputs = batch_of(task)["net_input"]
    plain = model(**inputs)[0]
    model.make_generation_fast_(retain_dropout=True, retain_dropout_modules=modules)
    assert not torch.allclose(model(**inputs)[0], plain)


def test_a_generator_is_built_from_a_partial_namespace(run):
    task, model = restore(run / "checkpoint_last.pt")
    generator = task.build_generator([model], Namespace(beam=2))
    assert (generator.beam_size, generator.temperature) == (2, 1)


def test_settings_that_do_not_fit(run):
    def task(name="document_generation", **flags):
        return tasks.setup_task(OmegaConf.create({"_name": name, "data": str(run / "bin"), **flags}))

    with pytest.raises(UserError, match="not made by `fairseq-coherence prepare recipes`"):
        task("recipe_generation").load_dataset("train")
    with pytest.raises(UserError, match="needs --task recipe_generation"):
        SelfCriticalCriterion(SelfCriticalConfig(reward="ingredient_coverage"), task())
    with pytest.raises(UserError, match="--guide-weight is for decoding"):
        task(guide_weight=2).build_criterion(Namespace(criterion="cross_entropy"))
