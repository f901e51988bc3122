from tests.metrics.conftest import write  # noqa: F401
