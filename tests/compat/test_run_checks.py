import pytest

from fairseq_coherence.errors import UserError
from tests.commands import fairseq, generate, lines_of, train
from tests.recipe_run import AT_THE_END, GENERATOR, TEACHER
from tests.warm_shell import ROOT, shell

V1 = ROOT / "tests/fixtures/v1"
BRIEF = f"--optimizer adam --num-workers 0 --max-update 1 --max-valid-steps 0 {AT_THE_END}"
TRANSFORMER = (
    "--task recipe_generation --arch transformer --batch-size 2 --encoder-layers 1 --decoder-layers 1 "
    "--encoder-embed-dim 16 --decoder-embed-dim 16 --encoder-ffn-embed-dim 8 --decoder-ffn-embed-dim 8"
)


def test_a_flag_that_changes_no_shape_must_still_be_repeated(recipe_run, tmp_path):
    flags = f"{recipe_run.bin} {TRANSFORMER} {BRIEF}"
    train(f"{flags} --decoder-attention-heads 2 --save-dir {tmp_path}")
    finetune = f"{flags} --finetune-from-model {tmp_path}/checkpoint_last.pt --save-dir {tmp_path}/new"
    with pytest.raises(UserError, match="trained with --decoder-attention-heads 2$"):
        train(finetune)
    assert train(f"{finetune} --decoder-attention-heads 2 --dropout 0.2")


def test_a_run_is_not_resumed_under_another_objective(recipe_run, tmp_path):
    flags = f"{recipe_run.bin} {TEACHER} {BRIEF} --save-dir {tmp_path}"
    train(flags)
    with pytest.raises(UserError, match="--order relative: use a new --save-dir"):
        train(f"{flags} --order absolute")


def test_another_run_in_the_folder_does_not_take_the_place_of_the_start(recipe_run, tmp_path):
    flags = f"{recipe_run.bin} {GENERATOR} {BRIEF} --disable-validation"
    train(f"{flags} --save-dir {tmp_path}/scratch")
    from_writer = f"{flags} --finetune-from-model {recipe_run.writer}"
    with pytest.raises(UserError, match="did not start from --finetune-from-model .*: use a new --save-dir"):
        train(f"{from_writer} --save-dir {tmp_path}/scratch")
    train(f"{from_writer} --save-dir {tmp_path}/tuned")
    other_start = f"--finetune-from-model {tmp_path}/scratch/checkpoint_last.pt"
    with pytest.raises(UserError, match="did not start from"):
        train(f"{flags} {other_start} --save-dir {tmp_path}/tuned")


def test_resuming_names_each_setting_that_differs(recipe_run, tmp_path):
    flags = (
        f"{recipe_run.bin} {GENERATOR} {BRIEF} --criterion scst_teacher --reward bleu1 --save-dir {tmp_path}"
    )
    flags += f" --finetune-from-model {recipe_run.writer} --max-rollout-tokens 5 --disable-validation"
    assert "other settings" not in fairseq("train", flags) + fairseq("train", f"{flags} --max-update 2")
    with pytest.raises(UserError, match="--credit sequence, --rl-weight 0.97: use a new --save-dir"):
        fairseq("train", f"{flags} --max-update 3 --credit to_go --rl-weight 0.5")
    log = fairseq("train", f"{flags} --max-update 3 --clip-norm 2 --lr 0.5")
    (warning,) = (line for line in log.splitlines() if "other settings" in line)
    assert set(warning.split("both: ")[1].split(". To")[0].split("; ")) == {
        "--clip-norm was 0.0 and is now 2.0",
        "--lr was 0.25 and is now 0.5",
    }
    with pytest.raises(UserError, match="Its optimizer is FairseqAdam, not SGD"):
        fairseq("train", f"{flags} --optimizer sgd")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--finetune-from-model absent.pt", "absent.pt does not exist"),
        ("--restore-file absent.pt", "--restore-file absent.pt does not exist. Without that flag"),
        ("--finetune-from-model a.pt --reset-meters", "--reset-meters"),
        ("--finetune-from-model a.pt --restore-file b.pt", "--restore-file"),
    ],
)
def test_a_start_that_cannot_be_used_is_named(recipe_run, tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        train(f"{recipe_run.bin} {GENERATOR} {BRIEF} {flags} --save-dir {tmp_path}")


def test_runs_that_can_learn_nothing_are_refused(recipe_run, tmp_path):
    (tmp_path / "text.a").write_text("x\ny\n")
    (tmp_path / "text.b").write_text("Mix. Bake.\nStir. Serve.\n")
    fairseq(
        "preprocess",
        f"-s a -t b --trainpref {tmp_path}/text --validpref {tmp_path}/text --destdir {tmp_path}/bin",
    )
    model = TRANSFORMER.replace("recipe_generation", "translation")
    train(f"{tmp_path}/bin {model} {BRIEF} --save-dir {tmp_path}/mle")
    flags = f"--criterion scst_teacher --teacher {recipe_run.teacher} --save-dir {tmp_path}"
    flags += f" --finetune-from-model {tmp_path}/mle/checkpoint_last.pt"
    with pytest.raises(UserError, match="order rewards would always be 0"):
        fairseq("train", f"{tmp_path}/bin {model} {BRIEF} {flags}")


def test_a_convolutional_model_writes_recipes_too(recipe_run, tmp_path):
    sizes = "--encoder-embed-dim 8 --decoder-embed-dim 8 --encoder-layers [(8,3)] --decoder-layers [(8,3)]"
    model = f"--task recipe_generation --arch fconv {sizes}"
    train(f"{recipe_run.bin} {model} --batch-size 2 {BRIEF} --save-dir {tmp_path}")
    decoding = f"{recipe_run.bin} --task recipe_generation --path {tmp_path}/checkpoint_last.pt --max-len-b 3"
    assert len(lines_of(generate(decoding))) == 11


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("validate --path {writer} --batch-size 2", "needs --task"),
        (f"train {GENERATOR}", "--optimizer is required"),
        (f"train {GENERATOR} {BRIEF} --max-tokens 3", "--max-tokens"),
        (f"train {GENERATOR} {BRIEF} --best-checkpoint-metric los", "--best-checkpoint-metric 'los'"),
        ("generate --task recipe_generation --path {writer} --min-len 9 --max-len-b 3", "--min-len"),
        ("generate --task recipe_generation --path absent.pt", "error: absent.pt: no such checkpoint file"),
        ("interactive --task recipe_generation --path {writer} --input /dev/null", "/dev/null is empty"),
        ("generate --task recipe_generation --path {writer} --max-len-b 2 >/dev/full", "standard output"),
        ("generate --task recipe_generation --path {writer} --nbest 5 >/dev/full", "standard output"),
    ],
)
def test_fairseqs_own_failures_name_the_flag(tmp_path, command, message):
    command = command.format(writer=V1 / "recipe_gru.pt")
    result = shell(f"fairseq-{command} {V1}/recipes --user-dir fairseq_coherence", tmp_path)
    assert result.returncode == 2 and "Traceback" not in result.stderr, result.stderr
    assert message in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_typed_lines_may_be_saved_in_any_encoding(recipe_run, tmp_path, encoding):
    (tmp_path / "typed").write_bytes("Soup | leeks; crème fraîche\r\n\r\nCake\r\n".encode(encoding))
    flags = f"--task recipe_generation --path {recipe_run.writer} --max-len-b 3 --input {tmp_path}/typed"
    output = fairseq("interactive", f"{recipe_run.bin} {flags}")
    assert lines_of(output, "S") == {0: ["soup | leeks ; <unk> <unk>"], 1: ["|"], 2: ["cake |"]}
