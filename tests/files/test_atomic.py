import errno
import itertools
import os
import resource
import signal
import stat
import sys

import pytest

from fairseq_coherence.data.corpus import MANIFEST, new_corpus
from fairseq_coherence.errors import UserError
from fairseq_coherence.files import atomic
from fairseq_coherence.files.atomic import atomic_directory, atomic_file, refuse_overwriting

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def prepare(destination, text):
    with new_corpus(destination, "test", version=text[:3]) as folder:
        for name in ("train.bin", "valid.bin"):
            (folder / name).write_text(text)


def write(path, text):
    with atomic_file(path) as file:
        file.write(text)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def in_child(action):
    """The exit code of a fork that runs `action`: 2 after a UserError, and negative if it was killed."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    code = 1
    try:
        action()
        code = 0
    except UserError:
        code = 2
    finally:
        os._exit(code)


def killed_at(step, action):
    """Whether `action` was still running at the `step`th line of the code that puts an output in place."""
    steps = itertools.count()

    def trace(frame, event, argument):
        if frame.f_code.co_name != "_staged":  # forking a process with torch loaded is slow
            return None
        if event == "line" and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    code = in_child(lambda: (sys.settrace(trace), action()))
    assert code in (0, -signal.SIGKILL)
    return code != 0


def test_a_kill_at_any_line_leaves_a_whole_corpus(tmp_path):
    corpus, wholes, seen = tmp_path / "bin", [], set()
    for text in ("new", "old"):
        prepare(corpus, text)
        (corpus / "notes.txt").write_text("mine")
        wholes.append(contents(corpus))
    for step in itertools.count():
        killed = killed_at(step, lambda: prepare(corpus, "new"))
        atomic.recover(corpus)
        seen.add(wholes.index(contents(corpus)))
        prepare(corpus, "old")
        assert os.listdir(tmp_path) == ["bin"]
        if not killed:
            break
    assert seen == {0, 1}


def test_running_out_of_room_leaves_the_earlier_output(tmp_path):
    def with_little_room(action, path):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        action(path, "new" * 1000)

    prepare(tmp_path / "bin", "old")
    write(tmp_path / "file", "old")
    before = contents(tmp_path)
    assert in_child(lambda: with_little_room(prepare, tmp_path / "bin")) == 2
    assert in_child(lambda: with_little_room(write, tmp_path / "file")) == 2
    assert contents(tmp_path) == before


def test_a_full_disk_that_shows_only_when_flushing(tmp_path, monkeypatch):
    def fsync(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    prepare(tmp_path / "bin", "old")
    before = contents(tmp_path)
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(UserError, match="cannot write .*bin: No space left"):
        prepare(tmp_path / "bin", "new")
    assert contents(tmp_path) == before


def test_a_run_in_progress_is_not_taken_for_a_leftover(tmp_path):
    with atomic_file(tmp_path / "file") as slow:
        slow.write("slow")
        write(tmp_path / "file", "quick")
    assert contents(tmp_path) == {"file": "slow"}


@pytest.mark.parametrize(("save", "mode"), [(write, 0o666), (prepare, 0o777)])
def test_links_and_permissions_are_kept(tmp_path, save, mode):
    real, link = tmp_path / "real", tmp_path / "link"
    link.symlink_to(real)
    umask = os.umask(0o022)
    try:
        save(link, "old")
    finally:
        os.umask(umask)
    assert stat.S_IMODE(real.stat().st_mode) == mode & ~0o022
    real.chmod(0o750)
    save(link, "new")
    assert link.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o750
    assert (real if real.is_file() else real / "train.bin").read_text() == "new"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write(tmp_path / "pipe", "text")
    assert os.read(reader, 9) == b"text"
    os.close(reader)


def test_impossible_destinations_are_named(tmp_path, monkeypatch):
    write(tmp_path / "file", "mine")
    with pytest.raises(UserError, match="file/out: Not a directory"):
        write(tmp_path / "file" / "out", "")
    with pytest.raises(UserError, match="it is a folder"):
        write(tmp_path, "")
    with pytest.raises(UserError, match="file is a file"):
        prepare(tmp_path / "file", "")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="current folder"), atomic_directory("."):
        pass
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # root may write anywhere
    with pytest.raises(UserError, match="file: it is read-only"):
        write(tmp_path / "file", "")


@pytest.mark.parametrize("name", ["notes.txt", MANIFEST])
def test_a_folder_of_other_files_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text('["mine"]')
    with pytest.raises(UserError, match="--destdir"):
        prepare(tmp_path, "new")
    assert contents(tmp_path) == {name: '["mine"]'}


def test_users_files_survive_without_hard_links_and_are_never_overwritten(tmp_path, monkeypatch):
    def link(*arguments, **options):
        raise PermissionError

    monkeypatch.setattr(os, "link", link)
    prepare(tmp_path / "bin", "old")
    write(tmp_path / "bin" / "runs" / "log", "mine")
    write(tmp_path / "bin" / "test.ref", "mine")
    prepare(tmp_path / "bin", "new")
    with (
        pytest.raises(UserError, match="test.ref .* overwritten"),
        new_corpus(tmp_path / "bin", "test") as folder,
    ):
        (folder / "test.ref").write_text("ours")
    assert {"runs/log": "mine", "test.ref": "mine", "train.bin": "new"}.items() <= contents(
        tmp_path / "bin"
    ).items()


def test_an_output_may_not_be_an_input_under_any_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("data/train", "mine")
    write("other", "old")
    os.symlink("data/train", "link")
    for read, written in [("link", "data/train"), ("data/train", "./data/"), ("data", "data/../data/train")]:
        with pytest.raises(UserError, match=f"would overwrite an input, {read}$"):
            refuse_overwriting(["other", read], [None, written])
    refuse_overwriting(["data", None, "/dev/null"], ["data/new", "other", "/dev/null"])
