"""model.kmb: a zip of one JSON header and a few .npy arrays. docs/model-format.md describes it."""

import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import IO, Any

import numpy as np

from kmbackend.dataset import Reading
from kmbackend.features.columns import Columns
from kmbackend.features.embedding.step import Embed
from kmbackend.features.idf import Idf
from kmbackend.features.preparation import Preprocessing
from kmbackend.features.projection import Project
from kmbackend.features.scale import Scale
from kmbackend.features.step import FirstStep, Step
from kmbackend.features.terms import Terms, TextOptions
from kmbackend.numerics.metrics import METRICS

FORMAT = "kmbackend-model"
VERSION = 2

_HEADER = "model.json"
_ARRAYS = ("used", "idf", "mean", "scale", "components")
_CLUSTER_ARRAYS = ("sizes", "limits")
_SETTINGS = {"width": None, "names": None, "by_name": False, "text": None, "first_id": None, "embedder": None}
"""What the header says of the steps, in its order, with the values that stand unless a step has its own."""


class NewerModelError(Exception):
    """The file is of a later version of the format."""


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
    names: tuple[str, ...] | None = None
    """Each cluster's name. Like the next two, it is None in a model of version 1."""
    sizes: np.ndarray | None = None
    """Each cluster's number of training rows."""
    limits: np.ndarray | None = None
    """The distance from each center beyond which a row does not fit the cluster."""


def write_model(model: Model, stream: IO[bytes]) -> None:
    """The same model gives the same bytes."""
    stored: dict[str, Any] = dict(_SETTINGS)
    for step in model.preprocessing.steps:
        stored |= step.stored()
    arrays = {name: stored[name] for name in _ARRAYS if stored.get(name) is not None}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "metric": model.metric,
        "center": model.center,
        "normalize": bool(model.normalize),
        "preprocessing": {name: stored[name] for name in _SETTINGS} | {"arrays": list(arrays)},
        "reading": asdict(model.reading),
        "options": model.options,
    }
    per_cluster = {name: values for name in _CLUSTER_ARRAYS if (values := getattr(model, name)) is not None}
    if model.names is not None or per_cluster:
        header["clusters"] = {"names": model.names, "arrays": list(per_cluster)}
    members = {"centers": np.asarray(model.centers, np.float64)} | arrays | per_cluster
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))
        for name, array in members.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.ascontiguousarray(array), allow_pickle=False)


def read_model(stream: IO[bytes]) -> Model:
    """Raises NewerModelError, or for a damaged file ValueError or whatever zipfile, json and NumPy raise."""
    with zipfile.ZipFile(stream) as archive:
        if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
            raise ValueError("its members are compressed")  # So memory is bounded by the file's size.
        header = json.loads(archive.read(_HEADER))
        if header["format"] != FORMAT or header["version"] < 1:
            raise ValueError("its header names another format")
        if header["version"] > VERSION:
            raise NewerModelError(
                f"the model has format version {header['version']}, newer than version {VERSION} that this "
                "kmbackend reads; upgrade kmbackend"
            )

        def arrays(names: Sequence[str]) -> dict[str, Any]:
            members = {name: io.BytesIO(archive.read(f"{name}.npy")) for name in names}
            return {name: np.lib.format.read_array(member, allow_pickle=False) for name, member in members.items()}

        stored = dict(header["preprocessing"])
        stored |= arrays(["centers", *stored.pop("arrays")])
        clusters = _with_tuples(header.get("clusters", {}))
        per_cluster = arrays(clusters.get("arrays", ()))
    centers = stored.pop("centers")
    preprocessing = _preprocessing(**stored)
    reading = Reading(**_with_tuples(header["reading"]))
    geometry = header["metric"], header["center"], header["normalize"]
    model = Model(centers, *geometry, preprocessing, reading, header["options"], clusters.get("names"), **per_cluster)
    _check(model, stored | per_cluster | {"centers": centers})
    return model


def _preprocessing(
    width: int,
    names: Sequence[str] | None = None,
    by_name: bool = False,
    text: dict[str, Any] | None = None,
    first_id: int | None = None,
    embedder: dict[str, Any] | None = None,
    used: np.ndarray | None = None,
    idf: np.ndarray | None = None,
    mean: np.ndarray | None = None,
    scale: np.ndarray | None = None,
    components: np.ndarray | None = None,
) -> Preprocessing:
    """The steps that stored these values."""
    first: FirstStep
    if embedder:
        revision = embedder["revision"] and str(embedder["revision"])
        first = Embed(width, str(embedder["model"]), revision, str(embedder["fingerprint"]))
    elif text:
        first = Terms(width, names or (), TextOptions(**_with_tuples({"clean": False} | text)))  # as in version 1
    else:
        first = Columns(width, names, by_name, used, first_id)
    later: list[Step] = []
    if idf is not None:
        later.append(Idf(idf))
    if scale is not None:
        later.append(Scale(mean, scale))
    if components is not None:
        later.append(Project(components))
    return Preprocessing(first, tuple(later))


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in dict(fields).items()}


def _check(model: Model, stored: dict[str, Any]) -> None:
    """Raise ValueError unless the parts fit together."""
    if not isinstance(model.metric, str) or model.metric not in METRICS:
        raise ValueError(f"the metric {model.metric!r} is unknown")
    n_kept = model.preprocessing.first.n_kept
    n_features = model.preprocessing.n_features
    shapes = dict.fromkeys(_ARRAYS, (n_kept,)) | {
        "components": (n_features, n_kept),
        "centers": (max(len(model.centers), 1), n_features),
    }
    shapes |= dict.fromkeys(_CLUSTER_ARRAYS, (len(model.centers),))
    if model.names is not None and [type(name) for name in model.names] != [str] * len(model.centers):
        raise ValueError(f"there should be {len(model.centers)} cluster names")
    for name, shape in shapes.items():
        array = stored.get(name)
        if array is not None and (array.shape != shape or not np.isfinite(array).all()):
            raise ValueError(f"{name} should be finite numbers of shape {shape}")
    names = model.preprocessing.names
    if names is not None and len(names) != n_kept:
        raise ValueError(f"there should be {n_kept} column names")
    if stored.get("used") is not None and (np.diff(stored["used"]) <= 0).any():
        raise ValueError("the columns in use are out of order")
