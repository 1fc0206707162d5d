import gzip
import io

import numpy as np
import pytest
import scipy.sparse as sp

from kmbackend.errors import InputError
from kmbackend.io import prepare, read

X = np.array([[1, 0, 2], [0, 0, 0], [0, 3, 4]], np.float32)
BANNER = "%%MatrixMarket matrix coordinate real general\n"


def saved(save, *arrays, **named):
    stream = io.BytesIO()
    save(stream, *arrays, **named)
    return stream.getvalue()


def test_npy_is_mapped_and_never_copied(write):
    data = read(write("x.npy", saved(np.save, X)))
    assert isinstance(data.rows, np.memmap)
    assert not data.rows.flags.writeable
    assert prepare(data).rows is data.rows
    assert (list(data.ids), data.ids[-1], list(data.ids[1:]), data.has_ids) == (["0", "1", "2"], "2", ["1", "2"], False)


@pytest.mark.parametrize(
    "content",
    [saved(np.save, X), gzip.compress(saved(np.save, X)), saved(np.savez, x=X, y=X[0]), saved(np.savez_compressed, X)],
    ids=["npy", "gzip", "npz", "compressed"],
)
def test_dense_arrays_need_no_suffix(write, content):
    np.testing.assert_array_equal(read(write("x", content)).rows, X)


@pytest.mark.parametrize("layout", [sp.csr_matrix, sp.csc_array, sp.coo_array, sp.dia_array])
def test_sparse_npz(write, layout):
    rows = read(write("x.npz", saved(sp.save_npz, layout(X.astype(int))))).rows
    assert rows.format == "csr"
    np.testing.assert_array_equal(rows.toarray(), X)


@pytest.mark.parametrize(("suffix", "dtype"), [("fvecs", "<f4"), ("ivecs", "<i4"), ("bvecs", "u1")])
def test_vecs(write, suffix, dtype):
    content = b"".join(b"\3\0\0\0" + row.astype(dtype).tobytes() for row in X)
    np.testing.assert_array_equal(read(write(f"x.{suffix}", content)).rows, X)


@pytest.mark.parametrize("value", ["1e+05", "1E5", "1.0e5", "100000"])
def test_matrix_market_integers_may_have_exponents(write, value):
    data = read(write("x.mtx", BANNER.replace("real", "integer") + f"2 2 2\n1 1 {value}\n2 2 6"))
    assert data.rows.toarray().tolist() == [[100_000, 0], [0, 6]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.npy", saved(np.save, X)[:-4], "damaged"),
        ("x.npy", saved(np.save, X).replace(b"(3, 3), }" + b" " * 11, b"(999999999999, 3), }"), "damaged"),
        ("x.npy", saved(np.save, X.astype(object)), "damaged, or not a .npy file of numbers"),
        ("x.npy", saved(np.save, X.astype(complex)), "complex128"),
        ("x.npy", saved(np.save, np.ones((2, 2, 2))), r"\(2, 2, 2\)"),
        ("x.npy", saved(np.save, np.ones((0, 2))), r"\(0, 2\)"),
        ("x.npz", saved(np.savez, a=X, b=X), "found 2 among 'a', 'b'"),
        ("x.npz", saved(np.savez, format="csr", shape=[1, 2], data=[1], indices=[9], indptr=[0, 1]), "damaged"),
        ("x.npz", saved(sp.save_npz, sp.coo_array(([1], ([0], [0])), shape=(10**12, 2))), "empty rows"),
        ("x.npz", saved(sp.save_npz, sp.csr_array([[1, 0], [0, np.nan]])), "row 2, column 2 is nan"),
        ("x.fvecs", b"\xff\xff\xff\x7f" + bytes(8), "whole rows"),
        ("x.fvecs", b"\1\0\0\0abcd\2\0\0\0abcd", "row 2 has 2 values"),
        ("x.mtx", BANNER + "999999999999 2 1\n1 1 1\n", "empty rows"),
        ("x.mtx", BANNER + "2 2 999999999999\n1 1 1\n", "only 69 bytes"),
        ("x.mtx", "%%MatrixMarket matrix array real general\n999999 999999\n1\n", "bytes"),
        ("x.mtx", BANNER + "2 2 3\n1 1 1\n2 1 1\n", "Truncated"),
        ("x.mtx", BANNER + "2 2 3\n1 1 1\n2 2 1\n", "Truncated"),
        ("x.mtx", BANNER + "2 2 1\n1 1 1,5\n", "line 3.*','"),
        ("x.mtx", BANNER + "2 2 1\n3 1 1\n", "Line 3"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_damage_and_huge_claims_are_refused(write, name, content, message):
    with pytest.raises(InputError, match=message):
        read(write(name, content))
