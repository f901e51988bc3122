from pathlib import Path

import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write files of lines, by name, into a fresh current folder."""
    monkeypatch.chdir(tmp_path)

    def write_files(**files):
        for name, lines in files.items():
            Path(name).write_text("".join(line + "\n" for line in lines), encoding="utf-8")

    return write_files
