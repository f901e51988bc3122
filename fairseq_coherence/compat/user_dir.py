"""`--user-dir fairseq_coherence` after the package was imported.

fairseq then compares path strings, and stops with "not globally unique" or FileNotFoundError if they differ,
as they do with a symbolic link, with `lib64` and with an editable install. The plugin is loaded by then, so
nothing is left to do. For the first import of an editable install, see setup.py.
"""

import functools
import logging
import os
from pathlib import Path
from typing import Any

from fairseq import utils

PACKAGE = Path(__file__).resolve().parents[1]

logger = logging.getLogger(__name__)
_import_user_module = utils.import_user_module


@functools.wraps(_import_user_module)
def import_user_module(args: Any) -> None:
    named = Path(os.path.abspath(getattr(args, "user_dir", None) or os.sep))
    if named.resolve() == PACKAGE:
        return
    if named.name != PACKAGE.name:
        _import_user_module(args)
    elif (named / "__init__.py").exists():
        logger.warning(f"--user-dir {named} is not used: the copy at {PACKAGE} was imported first")
