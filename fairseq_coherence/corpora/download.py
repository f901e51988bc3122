"""Download an archive once."""

import hashlib
import http.client
import os
import shutil
import tempfile
import urllib.request
from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from fairseq_coherence.errors import UserError

TIMEOUT_SECONDS = 30


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fairseq-coherence")


def download(url: str, cache: Path, check: Callable[[Path], None]) -> Path:
    """The cached copy of `url`. Nothing is cached until `check` has accepted it, so a retry starts clean."""
    if not url.startswith(("http://", "https://")):
        raise UserError(f"--url {url} is not an http or https address")
    path = cache / f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.tgz"
    if path.is_file():
        return path
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=cache) as scratch:
            partial = Path(scratch, "download")
            _fetch(url, partial)
            check(partial)
            os.replace(partial, path)
    except UserError:
        raise UserError(f"cannot download {url}: the server sent something else, or only a part") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UserError(f"cannot download {url}: {error}") from None
    return path


def _fetch(url: str, path: Path) -> None:
    with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response, open(path, "wb") as file:
        size = response.length
        with tqdm.wrapattr(file, "write", total=size, desc="download", disable=None, leave=False) as counted:
            shutil.copyfileobj(response, counted)
