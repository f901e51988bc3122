"""Run a function as soon as a module is imported, whether that has happened yet or not."""

import contextlib
import importlib.util
import logging
import sys
from collections.abc import Callable, Iterator
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


@contextlib.contextmanager
def root_logger_kept() -> Iterator[None]:
    """Leave the root logger's level and handlers as they were.

    Importing fairseq calls `logging.basicConfig(level=DEBUG)`, which does nothing while there is a handler.
    """
    root = logging.getLogger()
    level, handlers = root.level, list(root.handlers)
    if not handlers:
        root.addHandler(logging.lastResort or logging.NullHandler())  # which prints warnings, as before
    try:
        yield
    finally:
        root.handlers[:] = handlers
        root.setLevel(level)


class _Watcher(MetaPathFinder):
    def __init__(self, name: str, callback: Callable[[], object], keep_logging: bool) -> None:
        self.name = name
        self.keep_logging = keep_logging
        self.callback = callback
        self.searching = False

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if fullname != self.name or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self.searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        # The watcher stays until the module really runs: find_spec alone imports nothing.
        def execute_then_call(module: ModuleType) -> None:
            with root_logger_kept() if self.keep_logging else contextlib.nullcontext():
                execute(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)
                self.callback()

        spec.loader.exec_module = execute_then_call  # type: ignore[method-assign]
        return spec


def after_import(name: str, callback: Callable[[], object], keep_logging: bool = False) -> None:
    """Call `callback` once: now if `name` is imported, and otherwise right after its import.

    With `keep_logging`, that import cannot change the root logger.
    """
    if name in sys.modules:
        callback()
    else:
        sys.meta_path.insert(0, _Watcher(name, callback, keep_logging))
