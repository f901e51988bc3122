import functools

from benchmarks.tiny_runs import TinyRuns


def tiny_runs(tmp_path_factory):
    """One set of corpora and teachers for all test files."""
    return _runs_in(tmp_path_factory.getbasetemp() / "tiny_runs")


@functools.cache
def _runs_in(folder):
    folder.mkdir()
    return TinyRuns(folder)
