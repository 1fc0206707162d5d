"""Files that hold arrays by name: .npz, HDF5 and safetensors. The rows are the only 2-D array, or the one asked for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kmbackend.dataset import Dataset
from kmbackend.errors import listed, quoted
from kmbackend.io.arrays import dense_dataset, sparse_dataset
from kmbackend.io.file import File, damage_named
from kmbackend.io.limits import check_size


def read_npz(file: File, name: str | None = None) -> Dataset:
    """A SciPy sparse matrix, or an array of a NumPy archive."""
    from scipy.sparse import load_npz

    with damage_named(file, "a .npz file"), file.open() as stream:
        archive: Any = np.lib.npyio.NpzFile(stream, allow_pickle=False)
        check_size(sum(member.file_size for member in archive.zip.infolist()))
        if "format" in archive and "shape" in archive:
            stream.seek(0)
            matrix = load_npz(stream)
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)
            return sparse_dataset(file, matrix)
        arrays = {name: archive[name]} if name and name in archive else dict(archive)
    name = _chosen(file, {key: np.shape(array) for key, array in arrays.items()}, name)
    return _dataset(file, arrays[name], name)


def read_hdf5(file: File, name: str | None = None) -> Dataset:
    try:
        import h5py
    except ImportError as error:
        raise file.error("reading HDF5 needs h5py: pip install h5py") from error

    with file.open() as stream, damage_named(file, "an HDF5 file"), h5py.File(stream, "r") as archive:
        nodes: dict[str, Any] = {}
        archive.visititems(nodes.__setitem__)
        if any("pandas_type" in node.attrs for node in nodes.values()):
            raise file.error("this is a pandas HDF store, and is not read; save the frame with to_parquet")
        shapes = {key: node.shape or () for key, node in nodes.items() if isinstance(node, h5py.Dataset)}
        name = _chosen(file, shapes, name and name.lstrip("/"))
        check_size(nodes[name].nbytes, file.stored_size)
        return _dataset(file, nodes[name][()], name)


def read_safetensors(file: File, name: str | None = None) -> Dataset:
    """NumPy has no bfloat16, which is the upper half of a float32."""
    from safetensors import deserialize

    with damage_named(file, "a safetensors file"):
        tensors = dict(deserialize(file.bytes()))
    name = _chosen(file, {key: tensors[key]["shape"] for key in sorted(tensors)}, name)
    tensor = tensors[name]
    kind = tensor["dtype"]
    if kind == "BF16":
        values = (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
    elif kind in _TENSOR_TYPES:
        values = np.frombuffer(tensor["data"], _TENSOR_TYPES[kind])
    else:
        raise file.error(f"the array {quoted(name)} is {kind}; save it as float16 or float32")
    return _dataset(file, values.reshape(tensor["shape"]), name)


_TENSOR_TYPES = {"BOOL": "?"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "fiu" for size in (1, 2, 4, 8) if (kind, size) != ("f", 1)
}


def _chosen(file: File, shapes: Mapping[str, Sequence[int]], name: str | None) -> str:
    if name in shapes:
        return str(name)
    if name:
        raise file.error(f"there is no array {quoted(name)} (--sheet); the arrays are {listed(list(shapes))}")
    matrices = [key for key, shape in shapes.items() if len(shape) == 2]
    if len(matrices) != 1:
        among = listed(matrices or list(shapes))
        raise file.error(f"expected one 2-D array, but found {len(matrices)} among {among}; choose with --sheet")
    return matrices[0]


def _dataset(file: File, array: np.ndarray, name: str) -> Dataset:
    return dense_dataset(file, np.asarray(array), f"rows from the array {quoted(name)}")
