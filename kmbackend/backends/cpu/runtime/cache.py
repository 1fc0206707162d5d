"""Compiled kernels on disk. Whatever goes wrong with the files, the kernel is simply compiled again."""

import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.serialize import dumps

# What compiled code can come from, be it only a constant.
_FOLDERS = ("backends/cpu/kernels", "backends/cpu/runtime", "backends/array_api", "numerics")
_SOURCES = sorted(path for folder in _FOLDERS for path in (Path(__file__).parents[3] / folder).glob("*.py"))
_BUILD = (
    hashlib.sha256(b"".join(source.read_bytes() for source in _SOURCES)).hexdigest(),
    numba.__version__,
    llvmlite.__version__,
    sys.implementation.cache_tag,
    getattr(sys, "abiflags", ""),
)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(NullCache):
    """A file for each signature, build and CPU, in the folder that Numba would use.

    Numba's own cache numbers its files in a shared index, so processes that save at once can mix up their code.
    """

    def __init__(self, function: Callable[..., Any]):
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self._format = CompileResultCacheImpl(function)
        self._folder = Path(self._format.locator.get_cache_path())

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Unlike Numba's, it does not first import all that compiled code might need: kernels need none of it."""
        path = self._path(signature, context.codegen())
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        payload = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] != _checksum(path, payload):
            return None
        return self._format.rebuild(context, pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not self._format.check_cachable(compiled):
            return
        path = self._path(signature, compiled.codegen)
        payload = dumps(self._format.reduce(compiled))
        draft = path.with_suffix(f".{uuid.uuid4().hex[:16]}.tmp")
        with suppress(OSError):
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(_checksum(path, payload) + payload)
                os.replace(draft, path)
            finally:
                draft.unlink(missing_ok=True)

    def _path(self, signature: Any, codegen: Any) -> Path:
        key = repr((_BUILD, codegen.magic_tuple(), [str(argument) for argument in signature]))
        return self._folder / f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}.kernel"


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def cache_for(function: Callable[..., Any]) -> NullCache:
    try:
        return KernelCache(function)
    except RuntimeError:  # no folder is writable
        return NullCache()
