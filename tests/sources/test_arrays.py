import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import kmbackend as kmb
from kmbackend.sources.arrays import as_matrix, as_weights, copy_rows
from tests.sources.cases import dense

VALUES = np.random.default_rng(0).integers(0, 100, (30, 6)) * (np.random.default_rng(1).random((30, 6)) < 0.6)


def unaligned(X):
    return np.frombuffer(b"\0" + X.astype(np.float64).tobytes(), np.float64, offset=1).reshape(X.shape)


def with_wide_indices(X):
    csr = sp.csr_array(X)
    csr.indices, csr.indptr = csr.indices.astype(np.int64), csr.indptr.astype(np.int64)
    return csr


def in_reversed_halves(X, dtype=np.float32):
    """Each value stored twice at half its size, with each row's columns descending."""
    csr = sp.csr_array(X[:, ::-1])
    parts = (np.repeat(csr.data / 2, 2).astype(dtype), np.repeat(X.shape[1] - 1 - csr.indices, 2), 2 * csr.indptr)
    return sp.csr_array(parts, shape=X.shape)


def with_a_stale_flag(X):
    csr = in_reversed_halves(X)
    csr.has_canonical_format = True
    return csr


def with_strided_values(X):
    csr = sp.csr_array(X.astype(np.float32))
    csr.data = np.repeat(csr.data, 2)[::2]
    return csr


FORMS = {
    **{dtype: lambda X, dtype=dtype: X.astype(dtype) for dtype in ("i1", "u2", "i8", "f2", ">f4", ">i4", "g", "O")},
    "fortran": lambda X: np.asfortranarray(X, np.float32),
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "unaligned": unaligned,
    "matrix": lambda X: X.view(np.matrix),
    "unmasked": np.ma.masked_array,
    "lists": lambda X: X.tolist(),
    "list of rows": list,
    "frame": pd.DataFrame,
    "nullable frame": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "Float32", 2: "UInt8", 3: object}),
    "arrow frame": lambda X: pd.DataFrame(X).astype("float32[pyarrow]"),
    "sparse frame": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    **{
        name: getattr(sp, name)
        for form in ("csr", "csc", "coo", "bsr", "dia", "dok", "lil")
        for name in (f"{form}_array", f"{form}_matrix")
    },
    "wide indices": with_wide_indices,
    "unsorted and repeated": in_reversed_halves,
    "repeated coo": lambda X: in_reversed_halves(X).tocoo(),
    "stale flag": with_a_stale_flag,
    "strided values": with_strided_values,
}


def contents(X):
    return (X.to_csv(), X.dtypes.tolist()) if isinstance(X, pd.DataFrame) else pickle.dumps(X)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_fit_and_is_left_alone(form):
    X = FORMS[form](VALUES)
    before = contents(X)
    matrix = as_matrix(X)
    np.testing.assert_array_equal(dense(matrix), VALUES)
    if sp.issparse(X) or form == "sparse frame":
        assert matrix.format == "csr"
        assert matrix.nnz == np.count_nonzero(VALUES)
        assert all((np.diff(row) > 0).all() for row in np.split(matrix.indices, matrix.indptr))
    else:
        assert (matrix.flags.c_contiguous, matrix.flags.aligned, matrix.dtype.isnative) == (True, True, True)
    found, expected = (kmb.KMeans(3, init=VALUES[:3]).fit(each) for each in (X, VALUES.astype(float)))
    np.testing.assert_array_equal(found.cluster_centers_, expected.cluster_centers_)
    np.testing.assert_array_equal(found.predict(X), expected.labels_)
    assert contents(X) == before


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "u1", "?"])
def test_usable_arrays_are_not_copied(dtype):
    X = VALUES.astype(dtype)
    assert np.shares_memory(as_matrix(X), X)


def test_narrow_types_stay_narrow():
    assert as_matrix(np.asfortranarray(VALUES > 9)).dtype == np.uint8
    assert as_matrix(pd.DataFrame(VALUES).astype("Float32")).dtype == np.float32
    assert as_matrix(pd.DataFrame({"a": np.ones(2, np.float32), "b": [True, False]})).dtype == np.float32


@pytest.mark.parametrize(("value", "total"), [(np.int8(100), 200), (np.True_, 1)])
def test_repeated_entries_add_up_without_overflow(value, total):
    assert as_matrix(sp.coo_array(([value, value], ([0, 0], [1, 1])), shape=(1, 2))).toarray().tolist() == [[0, total]]


@pytest.mark.parametrize("shape", [(1, 64), (511, 128), (512, 129), (1100, 300), (2000, 3)])
def test_a_copy_from_columns_to_rows(shape):
    X, out = np.asfortranarray(np.random.default_rng(0).random(shape, np.float32)), np.empty(shape)
    copy_rows(X, out)
    np.testing.assert_array_equal(out, X)


def damaged(form, **parts):
    X = sp.csr_array(np.ones((2, 2))).asformat(form)
    for name, values in parts.items():
        getattr(X, name)[:] = values
    return X


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1, 2], [3]], "rows of one length"),
        ([["a", "b"]], "not strings"),
        ([1.0, 2.0], "must be 2-D"),
        (sp.coo_array(np.ones(3)), "must be 2-D"),
        (np.ones((0, 3)), "no rows"),
        (sp.csr_array((3, 0)), "no columns"),
        (pd.DataFrame(), "no rows"),
        (np.ones((2, 2), complex), "real numbers"),
        (np.ones((2, 2), "M8[s]"), "datetime64"),
        (np.ma.masked_equal(np.eye(2), 0), "masked"),
        ([[1, None]], "row 0, column 1 of X is NaN"),
        ([[10**400]], "table of numbers"),
        (pd.DataFrame({"a": [1, 2], "b": pd.array([1, None], "Int64")}), "row 1, column 1 of X is NaN"),
        (pd.DataFrame({"a": [1.0], "city": ["Oslo"]}), "column 'city' of X must hold numbers"),
        (pd.DataFrame({"a": [1.0], "day": pd.to_datetime(["2020-01-01"])}), "column 'day'"),
        (pd.DataFrame({"code": pd.Categorical([1, 2])}), "column 'code'"),
        (damaged("csr", indices=[0, 1, 0, 2]), "column index outside its 2 columns"),
        (damaged("csc", indices=[0, 1, -1, 1]), "row index outside its 2 rows"),
        (damaged("csr", indptr=[0, 5, 4]), "indptr goes down"),
    ],
)
def test_unusable_input_is_explained(X, message):
    with pytest.raises(kmb.InputError, match=message):
        kmb.KMeans(1).fit(X)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], r"sample_weight\[1\] is -1"),
        ([1, 1, np.nan], r"sample_weight\[2\] is nan"),
        ([0, 0, 0], "at least one"),
        ([1, 1], "X has 3 rows"),
        (["a", "b", "c"], "real numbers"),
    ],
)
def test_unusable_weights_are_explained(weights, message):
    with pytest.raises(kmb.InputError, match=message):
        as_weights(weights, 3)


def test_a_label_named_nnz_does_not_make_pandas_sparse():
    rows = pd.DataFrame({"nnz": [0.0, 1.0, 4.0]})
    weights = pd.Series([1.0, 1.0, 2.0], index=["a", "nnz", "b"])
    assert kmb.fit(rows, 1, sample_weight=weights).centers.tolist() == [[2.25]]
