import http.server
import io
import tarfile
import threading
from pathlib import Path

import pytest

from fairseq_coherence.corpora import iwslt14
from tests.commands import coherence

SETS = ["TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012"]


def release(leave_out=None):
    """A synthetic archive in the layout of the real one."""
    files = {}
    for language, word, extra in (("de", "Satz", "Ja"), ("en", "Sentence", "Yes , it is so")):
        lines = ["<url>talk</url>", "<keywords>a,b</keywords>", "<speaker>S</speaker>", "<talkid>1</talkid>"]
        lines += [f"<title>{word} Top</title>", f"<description>{word}, ok!</description>", extra, "x " * 176]
        files[f"de-en/train.tags.de-en.{language}"] = lines + [f"{word} {n}!" for n in range(3, 51)]
        for name in SETS:
            segment = f'<seg id="1"> {name[-4:]} {name[:4]} it’s well-known in the U.S. </seg>'
            files[f"../de-en/IWSLT14.{name}.de-en.{language}.xml"] = ["<title>R&D</title>", segment]
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, lines in files.items():
            content, member = "\n".join(lines).encode(), tarfile.TarInfo(name)
            member.size = len(content)
            if name != leave_out:
                tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server(monkeypatch):
    """A local stand-in for the download site. It answers each request with the next of `replies`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = site.replies.pop(0)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as site:
        site.flags = f"--url http://127.0.0.1:{site.server_port}/de-en.tgz --cache-dir cache --destdir bin"
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        site.shutdown()


def lines(path):
    return Path(path).read_text(encoding="utf-8").splitlines()


def test_the_standard_splits_are_made_and_can_be_made_again():
    Path("de-en.tgz").write_bytes(release())
    assert coherence("prepare iwslt14 de-en.tgz --destdir bin").code == 0
    assert Path("bin/sentencepiece.model").exists()
    summary = coherence("prepare iwslt14 de-en.tgz --destdir bin --bpe none --json").json()
    assert summary["splits"] == {"train": 48, "valid": 2, "test": 5}
    assert sum(summary["skipped"].values()) == 2
    assert lines("bin/train.de")[:3] == ["satz top", "satz , ok !", "satz 3 !"]
    assert lines("bin/valid.en") == ["sentence 23 !", "sentence 46 !"]
    assert lines("bin/test.en")[1] == "2012 tedx it &apos;s well-known in the u.s ."
    assert not Path("bin/sentencepiece.model").exists()


def test_the_real_test_set_is_reproduced(shared_data):
    folder = shared_data / "iwslt14"
    pairs = iwslt14.read_test({path.name: path for path in (folder / "raw").iterdir()})
    standard = zip(lines(folder / "test.de"), lines(folder / "test.en"), strict=True)
    assert sum(ours == theirs for ours, theirs in zip(pairs, standard, strict=True)) == 6750


def test_failed_downloads_leave_nothing_and_a_good_one_is_kept(server):
    whole = release()
    server.replies = [
        (404, b""),
        (200, b"<html>Sign in</html>"),
        (200, whole[: len(whole) // 2]),
        (200, whole),
    ]
    for _ in range(3):
        result = coherence(f"prepare iwslt14 {server.flags}")
        assert result.code == 2 and "prepare iwslt14 de-en.tgz --destdir bin" in result.err
        assert not list(Path("cache").iterdir()) and not Path("bin").exists()
    for _ in range(2):  # the server has no reply left for the second run
        assert coherence(f"prepare iwslt14 {server.flags} --bpe none").code == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"text", "not a whole tar archive"),
        (release("de-en/train.tags.de-en.en"), "lacks train.tags.de-en.en"),
    ],
    ids=["not an archive", "incomplete"],
)
def test_a_wrong_archive_is_named(content, message):
    Path("de-en.tgz").write_bytes(content)
    result = coherence("prepare iwslt14 de-en.tgz --destdir bin")
    assert result.code == 2 and message in result.err
