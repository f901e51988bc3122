"""Download an archive once."""

import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

import pooch

from fairseq_coherence.errors import UserError

TIMEOUT_SECONDS = 30


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fairseq-coherence")


def download(url: str, cache: Path, check: Callable[[Path], None]) -> Path:
    """The cached copy of `url`. Nothing is cached until `check` has accepted it, so a retry starts clean."""
    if not url.startswith(("http://", "https://")):
        raise UserError(f"--url {url} is not an http or https address")

    def fetch_and_check(url: str, partial: str, _: object) -> None:
        pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=TIMEOUT_SECONDS)(url, partial, None)
        check(Path(partial))

    pooch.get_logger().setLevel("WARNING")  # or it asks for a checksum, which a mirror need not match
    name = f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.tgz"
    try:
        return Path(pooch.retrieve(url, None, name, cache, downloader=fetch_and_check))
    except UserError:
        raise UserError(f"cannot download {url}: the server sent something else, or only a part") from None
    except (OSError, ValueError) as error:
        raise UserError(f"cannot download {url}: {error}") from None
