import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import StandardScaler, normalize

from kmbackend.dataset import numbered
from kmbackend.errors import InputError
from kmbackend.features import english
from kmbackend.io import TextOptions, prepare, read, read_stop_words, sample_path

COUNTS = np.random.default_rng(0).poisson(0.5, (40, 12)).astype(float)


@pytest.mark.parametrize("layout", [sp.csr_array, np.array])
def test_idf_then_unit_rows(layout):
    X = COUNTS.copy()
    X[:, 3] = 0
    X[:, 5] = 1
    X[7] = np.eye(12)[5]
    kept = np.delete(X, 3, axis=1)
    data = numbered(layout(X), "vectors")
    rows = prepare(data, idf=True).rows
    np.testing.assert_allclose(rows.toarray(), normalize(kept * np.log(40 / (kept > 0).sum(axis=0))), rtol=1e-6)
    assert abs(data.rows - X).sum() == 0


def test_text_equals_scikit_learns_features_under_our_idf():
    data = read(sample_path("tickets.csv"))
    data = numbered([text for text in data.rows if "'" not in text], "text")
    stop_words = list(english.stop_words())
    oracle = TfidfVectorizer(stop_words=stop_words, min_df=2, max_df=0.15, ngram_range=(1, 2), sublinear_tf=True)
    oracle.set_params(smooth_idf=False).fit(data.rows)
    oracle.idf_ = oracle.idf_ - 1
    prepared = prepare(data, text=TextOptions(ngrams=2, max_df=0.15))
    assert prepared.names == oracle.get_feature_names_out().tolist()
    np.testing.assert_allclose(prepared.rows.toarray(), oracle.transform(data.rows).toarray(), rtol=1e-6)


def test_terms_in_any_script_and_stop_words_as_typed(write):
    stop_words = read_stop_words(write("stop", "# ours\nACME, Don't\n"))
    texts = ["Acme CAFÉ don't", "", "the cafe\u0301", "हिन्दी", "北京大学"]
    prepared = prepare(numbered(texts, "text"), text=TextOptions(stop_words))
    assert prepared.names == ["café", "हिन्दी", "京大", "北京", "大学"]
    assert np.diff(prepared.rows.indptr).tolist() == [1, 0, 1, 1, 3]


@pytest.mark.parametrize("layout", [sp.csr_array, np.array])
def test_scale(layout):
    X = COUNTS * np.logspace(-3, 6, 12)
    X[:, 2] = 0.1
    rows = prepare(numbered(layout(X), "vectors"), scale=True).rows
    expected = StandardScaler(with_mean=layout is np.array).fit_transform(X)
    np.testing.assert_allclose(rows.toarray() if sp.issparse(rows) else rows, expected, atol=1e-12)


def test_projection_keeps_the_terms_in_reach():
    basis = np.random.default_rng(1).normal(size=(3, 12))
    prepared = prepare(numbered(sp.csr_array(COUNTS), "counts"), svd=lambda rows: basis)
    assert prepared.unprojected.shape == (40, len(prepared.names))
    np.testing.assert_allclose(prepared.rows, prepared.unprojected.toarray() @ basis.T, rtol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "1 1 9000000000000 2\n5 1\n",
        "2 9000000000000 3\n1 1 9000000000000 2\n5 1\n",
        "0 1:1 9000000000000:2\n1 5:1\n",
        "%%MatrixMarket matrix coordinate real general\n2 9000000000000 3\n1 1 1\n1 9000000000000 2\n2 5 1\n",
    ],
)
def test_a_term_id_in_the_trillions_costs_nothing(write, text):
    path = write("x", text)
    read(path)  # Imports are not counted.
    tracemalloc.start()
    prepared = prepare(read(path), idf=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6
    assert prepared.names == ["1", "5", "9000000000000"]
    assert prepared.rows.toarray().tolist() == [[1, 0, 2], [0, 1, 0]]


def test_new_term_files_are_matched_by_id_whatever_they_count_from(write):
    data = read(write("a.dat", "0 1 2 1\n5 1\n"))
    fitted = prepare(data, idf=False).preprocessing
    new = fitted.apply(read(write("b.txt", "2 7 99 1\n5 8 3 1\n"), like=data.reading))
    assert new.rows.toarray().tolist() == [[0, 7, 0], [0, 0, 8]]
    assert "2 of 4 entries" in new.notes[0]


def test_new_tables_are_matched_by_name(write):
    data = read(write("a.csv", "key,x,y,kind\n5,1,2,a\n6,3,4,b\n"), id_column="key", label_column="kind")
    fitted = prepare(data).preprocessing
    new = write("b.csv", "Y,z,X\n20,0,10\n")
    assert fitted.apply(read(new)).rows.tolist() == [[10, 20]]
    assert fitted.apply(read(new, like=data.reading)).rows.tolist() == [[10, 20]]
    for text, message in [("x,z\n1,2\n", "lacks columns.*'y'"), ("1.5 2 3\n", "has 3 columns"), ("hi", "holds text")]:
        with pytest.raises(InputError, match=message):
            fitted.apply(read(write("c", text)))


@pytest.mark.parametrize(
    ("rows", "kind", "options", "message"),
    [
        (["the", "a"], "text", {}, "no usable terms"),
        (sp.csr_array([[1.0, 0], [0, -1]]), "counts", {}, "negative.*--no-idf"),
        (sp.csr_array([[1.0, 2]]), "counts", {}, "IDF leaves nothing"),
        (np.array([[1, 2], [3, np.nan]]), "vectors", {"scale": True}, "row 1, column 1 .* is nan"),
    ],
)
def test_unusable_rows(rows, kind, options, message):
    with pytest.raises(InputError, match=message):
        prepare(numbered(rows, kind), **options)
