"""model.kmb: a zip of one JSON header and a few .npy arrays. docs/model-format.md describes it."""

import io
import json
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from kmbackend.io.arrays import damage_named
from kmbackend.io.atomic import atomic
from kmbackend.io.dataset import Reading
from kmbackend.io.file import File, PathLike
from kmbackend.io.preprocessing import Preprocessing
from kmbackend.io.text import TextOptions
from kmbackend.numerics.metrics import METRICS

FORMAT = "kmbackend-model"
VERSION = 1

_HEADER = "model.json"
_ARRAYS = ("used", "idf", "mean", "scale", "components")


@dataclass(frozen=True, eq=False)
class Model:
    """All that is needed to give new rows their clusters."""

    centers: np.ndarray
    metric: str
    center: str
    """``"mean"`` or ``"median"``."""
    normalize: bool
    """Whether rows are scaled to unit length after the preprocessing."""
    preprocessing: Preprocessing
    reading: Reading = field(default_factory=Reading)
    options: dict[str, Any] = field(default_factory=dict)
    """The options of the fit, for the record."""


def save_model(model: Model, path: PathLike) -> None:
    """Write a model atomically. The same model gives the same bytes."""
    fitted = model.preprocessing
    header = {
        "format": FORMAT,
        "version": VERSION,
        "metric": model.metric,
        "center": model.center,
        "normalize": bool(model.normalize),
        "preprocessing": {
            "width": int(fitted.width),
            "names": None if fitted.names is None else list(fitted.names),
            "by_name": fitted.by_name,
            "text": fitted.text and asdict(fitted.text),
            "first_id": fitted.first_id,
            "arrays": [name for name in _ARRAYS if getattr(fitted, name) is not None],
        },
        "reading": asdict(model.reading),
        "options": model.options,
    }
    arrays = {"centers": np.asarray(model.centers, np.float64)} | {name: getattr(fitted, name) for name in _ARRAYS}
    path = Path(path)
    with atomic(path.parent) as stage, zipfile.ZipFile(stage / path.name, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))
        for name, array in arrays.items():
            if array is not None:
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.ascontiguousarray(array), allow_pickle=False)


def load_model(path: PathLike) -> Model:
    """Read a model, or raise InputError if the file is damaged, newer than this package or not a model."""
    file = File(path)
    with damage_named(file, "a kmbackend model"), file.open() as stream, zipfile.ZipFile(stream) as archive:
        if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
            raise ValueError("its members are compressed")  # So memory is bounded by the file's size.
        header = json.loads(archive.read(_HEADER))
        if header["format"] != FORMAT or header["version"] < 1:
            raise ValueError("its header names another format")
        if header["version"] > VERSION:
            raise file.error(
                f"the model has format version {header['version']}, newer than version {VERSION} that this "
                "kmbackend reads; upgrade kmbackend"
            )
        fields = dict(header["preprocessing"])
        for name in ["centers", *fields.pop("arrays")]:
            fields[name] = np.lib.format.read_array(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)
        centers = fields.pop("centers")
        fields["text"] = fields["text"] and TextOptions(**_with_tuples(fields["text"]))
        model = Model(
            centers,
            header["metric"],
            header["center"],
            header["normalize"],
            Preprocessing(**fields),
            Reading(**_with_tuples(header["reading"])),
            header["options"],
        )
        _check(model)
    return model


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in dict(fields).items()}


def _check(model: Model) -> None:
    """Raise ValueError unless the parts fit together."""
    fitted = model.preprocessing
    if model.metric not in tuple(METRICS):
        raise ValueError(f"the metric {model.metric!r} is unknown")
    shapes = dict.fromkeys(_ARRAYS, (fitted.n_kept,)) | {
        "components": (fitted.n_features, fitted.n_kept),
        "centers": (max(len(model.centers), 1), fitted.n_features),
    }
    for name, shape in shapes.items():
        array = model.centers if name == "centers" else getattr(fitted, name)
        if array is not None and (array.shape != shape or not np.isfinite(array).all()):
            raise ValueError(f"{name} should be finite numbers of shape {shape}")
    if (fitted.names is not None or fitted.text) and len(fitted.names or ()) != fitted.n_kept:
        raise ValueError(f"there should be {fitted.n_kept} column names")
    if fitted.used is not None and (np.diff(fitted.used) <= 0).any():
        raise ValueError("the columns in use are out of order")
