"""Labels of any kind as small integers, worked out once."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmbackend.backends.transfer import to_host
from kmbackend.errors import InputError


@dataclass(frozen=True, eq=False)
class Groups:
    """Row i is in the group `names[codes[i]]`. Names are sorted where they can be, and every one is in use."""

    codes: np.ndarray
    names: np.ndarray

    def __len__(self) -> int:
        return len(self.names)


def encode(labels: Any, name: str = "labels") -> Groups:
    """The groups that a sequence of numbers, strings or other hashable values stands for."""
    values = _as_vector(labels, name)
    span = int(values.max()) - int(values.min()) if values.dtype.kind == "i" else None
    if values.dtype.kind in "OSUT":
        groups = _by_hashing(values, name)
    elif span is not None and span <= 2 * len(values):
        groups = _by_counting(values, span)
    else:
        names, codes = np.unique(values, return_inverse=True)
        groups = Groups(codes, names)
    missing = _missing(groups.names)
    if missing.any():
        row = int(missing[groups.codes].argmax())
        raise InputError(f"{name}[{row}] is missing ({values[row]}); give every row a label, or drop the row")
    return groups


def _as_vector(labels: Any, name: str) -> np.ndarray:
    if np.ma.is_masked(labels):
        raise InputError(f"{name} has masked values; give every row a label, or drop the row")
    # Left to itself, NumPy would give a list's items one type, and could make different labels equal.
    values = np.asarray(to_host(labels), dtype=object if isinstance(labels, list | tuple) else None)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise InputError(f"{name} must hold one label for each row, but its shape is {values.shape}")
    if not len(values):
        raise InputError(f"{name} is empty")
    return values


def _by_counting(values: np.ndarray, span: int) -> Groups:
    least = int(values.min())
    offsets = values.astype(np.intp) - least
    used = np.bincount(offsets, minlength=span + 1) > 0
    return Groups(offsets if used.all() else (np.cumsum(used) - 1)[offsets], np.flatnonzero(used) + least)


def _by_hashing(values: np.ndarray, name: str) -> Groups:
    items = values.tolist()
    try:
        names = list(dict.fromkeys(items))
    except TypeError as error:
        raise InputError(f"{name} must hold one number or string for each row ({error})") from None
    with suppress(TypeError):  # labels of mixed types stay in order of appearance
        names = sorted(names)
    code = {label: index for index, label in enumerate(names)}
    codes = np.fromiter(map(code.__getitem__, items), np.intp, len(items))
    return Groups(codes, np.fromiter(names, object, len(names)))


def _missing(names: np.ndarray) -> np.ndarray:
    """Which names are None, NaN, NaT or pandas's NA: the last three do not equal themselves."""
    if names.dtype.kind != "O":
        return np.asarray(names != names)
    return np.array([name is None or str(name == name) != "True" for name in names])
