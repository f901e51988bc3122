"""--guide, through fairseq's commands and from Python, on a generator that was never fine-tuned."""

import json
import shutil
from pathlib import Path
from statistics import fmean
from unittest import mock

import pytest

from fairseq_coherence import load
from fairseq_coherence.errors import UserError
from fairseq_coherence.metrics.overlap import rouge_l_batch
from fairseq_coherence.teachers import loading
from fairseq_coherence.text.sentences import split_sentences
from tests.commands import generate, interactive, lines_of
from tests.recipe_run import GENERATOR


@pytest.fixture(scope="module")
def writer(recipe_run):
    return load(recipe_run.writer)


@pytest.fixture(scope="module")
def sources(recipe_run):
    recipes = map(json.loads, (recipe_run.bin / "test.jsonl").read_text().splitlines())
    return [f"{recipe['title']} | {'; '.join(recipe['ingredients'])}" for recipe in recipes]


@pytest.fixture
def guide(next_step_checkpoint):
    return {"guide": str(next_step_checkpoint), "guide_candidates": 6, "max_len_b": 60}


def test_the_commands_and_python_write_the_same_texts_in_any_batch(recipe_run, writer, sources, guide):
    flags = f"{recipe_run.bin} --task recipe_generation --path {recipe_run.writer} --guide {guide['guide']}"
    flags += " --guide-candidates 6 --max-len-b 60"
    texts = writer.generate(sources, **guide)
    assert [text for (text,) in lines_of(generate(f"{flags} --batch-size 4")).values()] == texts
    assert [text for (text,) in lines_of(interactive(flags, sources[:3])).values()] == texts[:3]


def test_a_teacher_is_read_again_only_when_its_file_changes(writer, sources, guide, tmp_path):
    path = tmp_path / "teacher.pt"
    with mock.patch("fairseq_coherence.teachers.loading.load_teacher", wraps=loading.load_teacher) as opening:
        for version in (1, 2):
            Path(shutil.copy(guide["guide"], tmp_path / "new")).replace(path)
            for _ in range(2):
                writer.generate(sources[0], guide=str(path), max_len_b=3)
            assert opening.call_count == version


@pytest.mark.learning
def test_guiding_with_the_defaults_brings_texts_nearer_their_references(recipe_run, sources, guide):
    writer = load(recipe_run.trained("rough-writer", f"{GENERATOR} --lr 2e-2 --max-update 60"))

    def judged(**options):
        texts = writer.generate(sources, max_len_b=90, beam=1, **options)
        return fmean(rouge_l_batch(list(map(str.split, texts)), list(map(str.split, recipe_run.references))))

    guided = judged(guide=guide["guide"])
    assert guided > judged() + 0.08
    assert guided > judged(guide_candidates=4) + 0.015  # the same search with no teacher


def test_one_candidate_with_no_free_end_is_greedy_and_has_its_scores(writer, sources):
    limits = {"min_len": 30, "max_len_b": 30}
    for source in sources[:3]:
        (greedy,) = writer.hypotheses(source, nbest=1, **limits)
        (guided,) = writer.hypotheses(source, nbest=1, guide_candidates=1, **limits)
        assert (guided.text, guided.score) == (greedy.text, pytest.approx(greedy.score, abs=1e-4))


@pytest.mark.learning
def test_the_end_bias_sets_the_length(writer, sources, guide):
    short, long = (writer.generate(sources, **guide, guide_end_bias=bias) for bias in (900.0, -900.0))
    assert {len(split_sentences(text.split())) for text in short} == {1}
    assert all(45 <= len(text.split()) <= 60 for text in long)  # at the limit, or a sentence short of it


def test_no_trigram_is_repeated_when_that_is_asked(writer, sources, guide):
    def repeats(**options):
        texts = [text.split() for text in writer.generate(sources, **guide, min_len=60, **options)]
        return sum(len(text) - 2 - len(set(zip(text, text[1:], text[2:], strict=False))) for text in texts)

    assert repeats() > repeats(no_repeat_ngram_size=3) == 0


def test_no_sampled_candidate_is_favoured(writer, sources, guide):
    def sampled(**options):
        return writer.generate(sources, **guide, sampling=True, seed=1, **options)

    assert sampled() == sampled(guide_margin=0.0) != sampled(guide_margin=50.0)


def test_sampled_candidates_follow_the_seed(writer, sources, guide):
    first, again, other = (writer.generate(sources, **guide, sampling=True, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": 3}, "no --beam 3"),
        ({"guide_candidates": 0}, "--guide-candidates must be from 1 to 256"),
        ({"guide_weight": -1.0}, "--guide-weight must be at least 0"),
        ({"match_source_len": True}, "cannot honour --match-source-len"),
        ({"guide": None, "guide_candidates": None, "guide_weight": 1.0}, "--guide-weight needs --guide"),
    ],
)
def test_flags_that_do_not_fit_are_refused(writer, sources, guide, options, message):
    with pytest.raises(UserError, match=message):
        writer.generate(sources[0], **{**guide, **options})


def test_a_teacher_that_needs_a_reference_cannot_guide(recipe_run, writer, sources):
    with pytest.raises(UserError, match="Train one with --order next_step"):
        writer.generate(sources[0], guide=str(recipe_run.teacher))


@pytest.mark.parametrize("search", [{}, {"beam": 3}, {"sampling": True, "seed": 1}, {"guide_candidates": 2}])
def test_the_unknown_word_is_written_only_if_unkpen_is_given(writer, sources, search):
    unknown = writer.task.target_dictionary.unk()

    decoder = writer.models[0].decoder
    forward = decoder.forward

    def favouring_unknown(*args, **kwargs):
        logits, extra = forward(*args, **kwargs)
        logits[..., unknown] += 50
        return logits, extra

    with mock.patch.object(decoder, "forward", favouring_unknown):
        assert "<unk>" not in writer.generate(sources[0], max_len_b=5, **search)
        assert "<unk>" in writer.generate(sources[0], max_len_b=5, unkpen=0, **search)
