"""Dask arrays with no cluster."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import kmbackend as kmb
from tests.sources.cases import CUTS, assert_same_run, blobs, chunked


@pytest.mark.parametrize("memory", [None, "24kB"])
def test_a_fit_gives_the_result_in_memory(layout, memory, small_budgets):
    X = layout(blobs())
    found = kmb.fit(chunked(X), 3, n_init=2, refine=False, memory=memory)
    assert found.labels.chunks == (tuple(np.diff(CUTS)),)
    assert any("streamed" in note for note in found.notes) == bool(memory)
    assert_same_run(found, kmb.fit(X, 3, n_init=2, refine=False))


def test_the_estimator_answers_in_dask_arrays(layout):
    X = layout(blobs())
    model = kmb.KMeans(3, random_state=0).fit(chunked(X), sample_weight=da.ones(600))
    lazy = model.labels_, model.predict(chunked(X)), model.transform(chunked(X))
    assert [(type(each), each.shape) for each in lazy] == [(da.Array, (600,))] * 2 + [(da.Array, (600, 3))]
    for found, expected in zip(dask.compute(*lazy), (model.predict(X),) * 2 + (model.transform(X),), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6, strict=True)
    assert model.score(chunked(X)) == pytest.approx(-model.inertia_)


def test_errors():
    X = blobs()
    model = kmb.KMeans(2).fit(X)
    X[205, 1] = np.nan
    with pytest.raises(kmb.InputError, match="in chunk 2: row 5, column 1 of X is NaN"):
        model.predict(da.from_array(X, (100, 4))).compute()
    with pytest.raises(kmb.InputError, match="must be 2-D"):
        model.fit(da.ones(10**13, chunks=10**10))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fitted_on_dask", [False, True])
def test_a_data_frame_has_its_column_names_checked(fitted_on_dask):
    frame = pd.DataFrame(blobs(), columns=list("abcdefgh"))
    lazy = dd.from_pandas(frame, npartitions=3)
    model = kmb.KMeans(3, random_state=0).fit(lazy if fitted_on_dask else frame)
    assert model.feature_names_in_.tolist() == list("abcdefgh")
    np.testing.assert_array_equal(model.predict(lazy).compute(), model.predict(frame))
    for method in (model.predict, model.transform, model.score):
        for other in (lazy[list("hgfedcba")], frame[list("hgfedcba")], lazy.rename(columns={"a": "z"})):
            with pytest.raises(ValueError, match="feature names should match"):
                method(other)
