"""Apply the workarounds, and register every task, model and criterion with fairseq."""

import importlib
import pkgutil
from pathlib import Path

for _package in ("compat", "models", "tasks", "criterions"):
    for _module in pkgutil.iter_modules([str(Path(__file__).with_name(_package))]):
        importlib.import_module(f"{__package__}.{_package}.{_module.name}")
