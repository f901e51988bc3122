"""Import the file or module that a flag names, since fairseq takes only one --user-dir."""

import importlib
import importlib.util
import sys
from pathlib import Path

from fairseq_coherence.errors import UserError


def import_user_code(name: str, flag: str) -> None:
    """Errors that the user's code raises keep their traceback."""
    path = Path(name)
    sys.path.append(str(Path.cwd()))  # a console script does not look in the working folder
    try:
        if path.suffix != ".py" and not path.is_file():
            if not all(part.isidentifier() for part in name.split(".")):
                raise UserError(f"{flag} {name}: no such Python file")
            importlib.import_module(name)
            return
        spec = importlib.util.spec_from_file_location(f"_coherence_user_{path.stem}", path)
        if spec is None or spec.loader is None or not path.is_file():
            raise UserError(f"{flag} {name}: no such Python file")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except SyntaxError as error:
        raise UserError(f"{flag} {error.filename}, line {error.lineno}: {error.msg}") from None
    except ImportError as error:
        raise UserError(f"{flag} {name} cannot be imported: {error}") from None
    finally:
        sys.path.remove(str(Path.cwd()))
