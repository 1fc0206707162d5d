"""The vectors of texts that were embedded before, in one SQLite file that only its owner can read."""

import hashlib
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

VARIABLE = "KMB_EMBED_CACHE"
MOST_BYTES = 2 << 30
"""Beyond this, the oldest vectors go."""
_SETUP = """
    PRAGMA page_size = 16384;
    CREATE TABLE IF NOT EXISTS vectors (key BLOB UNIQUE, vector BLOB, windows INTEGER, checksum INTEGER);
"""


class VectorCache:
    """It holds hashes, and not the texts. If it fails, the job goes on without it, and `tell` hears why."""

    def __init__(self, fingerprint: str, tell: Callable[[str], None]) -> None:
        self._salt = fingerprint.encode()
        self._tell = tell
        self._path = _location()
        self._database: sqlite3.Connection | None = None
        if self._path is not None:
            with self._optional():
                self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
                if not self._path.exists():
                    self._path.touch(0o600)
                self._database = sqlite3.connect(self._path, timeout=30)
                self._database.executescript(_SETUP)

    def fetch(self, texts: Sequence[str]) -> Iterator[tuple[str, np.ndarray, int]]:
        """Those that are here, each with its vector and its number of windows."""
        if self._database is None:
            return
        query = "SELECT vector, windows, checksum FROM vectors WHERE key = ?"
        with self._optional():
            for text in texts:
                found = self._database.execute(query, [self._key(text)]).fetchone()
                if found and zlib.crc32(found[0]) == found[2]:
                    yield text, np.frombuffer(found[0], "<f4"), found[1]

    def store(self, texts: Sequence[str], vectors: np.ndarray, windows: np.ndarray) -> None:
        """All or none of them."""
        if self._database is None:
            return
        blobs = [vector.tobytes() for vector in vectors.astype("<f4")]
        rows = zip(map(self._key, texts), blobs, windows.tolist(), map(zlib.crc32, blobs), strict=True)
        with self._optional(), self._database as database:
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?, ?)", rows)
            while _bytes_in_use(database) > MOST_BYTES:
                oldest = "DELETE FROM vectors WHERE rowid IN (SELECT rowid FROM vectors ORDER BY rowid LIMIT 64)"
                if not database.execute(oldest).rowcount:
                    break

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
            self._database = None

    def _key(self, text: str) -> bytes:
        return hashlib.sha256(self._salt + text.encode(errors="surrogatepass")).digest()[:16]

    @contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self.close()
            damaged = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
            if damaged and self._path:
                with suppress(OSError):
                    self._path.unlink()
            advice = "it is begun afresh next time" if damaged else f"{VARIABLE} names another folder"
            self._tell(f"The cache of embeddings could not be used ({error}); {advice}.")


def _location() -> Path | None:
    folder = os.environ.get(VARIABLE)
    if folder == "off":
        return None
    folder = folder or os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "kmbackend")
    return Path(os.path.expanduser(folder), "embeddings.sqlite")


def _bytes_in_use(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size
