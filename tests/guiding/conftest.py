from tests.teachers.conftest import next_step_checkpoint  # noqa: F401
