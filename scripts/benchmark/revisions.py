"""The package as other commits had it."""

import io
import subprocess
import tarfile
import tempfile
from pathlib import Path

from scripts.benchmark import inputs

ROOT = Path(__file__).resolve().parents[2]


def unpack(revision: str) -> Path:
    """A folder in the cache that holds that commit's package."""
    commit = _git("rev-parse", "--verify", f"{revision}^{{commit}}").decode().strip()
    folder = inputs.CACHE / "revisions" / commit
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=folder.parent))
        with tarfile.open(fileobj=io.BytesIO(_git("archive", commit, "kmbackend"))) as archive:
            archive.extractall(partial)
        partial.rename(folder)
    return folder


def _git(*arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
